"""TFE_InferShapes, and the lists of shapes that it takes and gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from headrace.capi.eager.headers import EXPERIMENTAL
from headrace.capi.eager.ops import COp
from headrace.capi.handles import Raw, c, read_array, required
from headrace.capi.shapes import shape_from, sizes_of
from headrace.capi.tensors import CTensor, dtype_of
from headrace.core import dtypes
from headrace.core.dtypes import DType
from headrace.core.errors import InvalidArgumentError
from headrace.core.inference import infer
from headrace.core.signature import Arg
from headrace.core.spec import Spec
from headrace.core.tensor import spec_of

EXPERIMENTAL.declare(
    """
    typedef struct TF_ShapeAndType {
      int num_dims;
      int64_t* dims;
      TF_DataType dtype;
    } TF_ShapeAndType;
    typedef struct TF_ShapeAndTypeList {
      int num_items;
      TF_ShapeAndType* items;
    } TF_ShapeAndTypeList;
    """,
    "Shapes and types. A size or a rank that is not known is -1, and such a type is 0.",
)
EXPERIMENTAL.native(
    "TF_ShapeAndTypeList* TF_NewShapeAndTypeList(int num_items)",
    "A list of scalar shapes with no types.",
    """
    if (num_items < 0) return NULL;
    TF_ShapeAndTypeList* list = malloc(sizeof *list);
    *list = (TF_ShapeAndTypeList){num_items, calloc(num_items, sizeof *list->items)};
    return list;
    """,
)
_CHECK_INDEX = "if (!list || index < 0 || index >= list->num_items) return;"
EXPERIMENTAL.native(
    "void TF_ShapeAndTypeListSetShape(TF_ShapeAndTypeList* list, int index, const int64_t* dims, "
    "int num_dims)",
    "Sets an item's shape to a copy of the sizes.",
    f"""
    {_CHECK_INDEX}
    size_t size = dims && num_dims > 0 ? num_dims * sizeof *dims : 0;
    int64_t* copy = size ? memcpy(malloc(size), dims, size) : NULL;
    free(list->items[index].dims);
    list->items[index].dims = copy;
    list->items[index].num_dims = num_dims;
    """,
)
EXPERIMENTAL.native(
    "void TF_ShapeAndTypeListSetUnknownShape(TF_ShapeAndTypeList* list, int index)",
    "Makes an item's rank unknown.",
    "TF_ShapeAndTypeListSetShape(list, index, NULL, -1);",
)
EXPERIMENTAL.native(
    "void TF_ShapeAndTypeListSetDtype(TF_ShapeAndTypeList* list, int index, TF_DataType dtype)",
    "Sets an item's type.",
    f"{_CHECK_INDEX}\nlist->items[index].dtype = dtype;",
)
EXPERIMENTAL.native(
    "void TF_DeleteShapeAndTypeList(TF_ShapeAndTypeList* list)",
    "Deletes the list. NULL is allowed.",
    """
    if (!list) return;
    for (int i = 0; i < list->num_items; i++) free(list->items[i].dims);
    free(list->items), free(list);
    """,
)
EXPERIMENTAL.native(
    "void TF_DeleteShapeAndTypeListArray(TF_ShapeAndTypeList** lists, int num_items)",
    "Deletes an array of lists that TFE_InferShapes has made.",
    """
    for (int i = 0; lists && i < num_items; i++) TF_DeleteShapeAndTypeList(lists[i]);
    free(lists);
    """,
)


def _items(shapes: Raw) -> list[Raw]:
    return [shapes.items[index] for index in range(shapes.num_items)] if shapes else []


def _spec(item: Raw, dtype: DType) -> Spec:
    return Spec.of(dtype, shape_from(item.dims, item.num_dims))


def _new_list(specs: Sequence[Spec]) -> Raw:
    made = c.lib.TF_NewShapeAndTypeList(len(specs))
    for index, spec in enumerate(specs):
        sizes = sizes_of(spec.shape)
        c.lib.TF_ShapeAndTypeListSetShape(
            made, index, sizes, -1 if spec.dims is None else len(sizes)
        )
        made.items[index].dtype = spec.dtype.as_datatype_enum
    return made


def _input_dtypes(op: COp, given: list[DType | None]) -> list[DType]:
    """Shapes do not depend on types, so one that nothing gives may be any that the op accepts."""
    assert op.definition is not None
    signature, attrs = op.definition.signature, op.attrs_so_far()
    spare = len(given) - sum(arg.count is None for arg in signature.inputs)
    each: list[tuple[Arg, int]] = []
    for arg in signature.inputs:
        is_known = arg.count is None or (arg.count or arg.type) in attrs
        each += [(arg, place) for place in range(arg.length(attrs) if is_known else spare)]
    if len(each) != len(given):
        raise InvalidArgumentError(f"{op.name} needs {len(each)} input shapes, not {len(given)}.")
    types = {arg.type: dtype for (arg, _), dtype in zip(each, given, strict=True) if dtype} | {
        **attrs
    }

    def choose(arg: Arg, place: int, dtype: DType | None) -> DType:
        if arg.count == "":
            return attrs[arg.type][place] if arg.type in attrs else dtype or dtypes.float32
        allowed = signature.allowed.get(arg.type, dtypes.ALL)
        usual = min(allowed, key=lambda option: option.as_datatype_enum)
        return arg.fixed or types.get(arg.type, usual)

    return [choose(*slot, dtype) for slot, dtype in zip(each, given, strict=True)]


@EXPERIMENTAL.function(
    "void TFE_InferShapes(TFE_Op* op, TF_ShapeAndTypeList* input_shapes, "
    "TF_Tensor** input_tensors, "
    "TF_ShapeAndTypeList* input_tensors_as_shapes, TF_ShapeAndTypeList** input_resource_contents, "
    "TF_ShapeAndTypeList** output_shapes, TF_ShapeAndTypeList*** output_resource_contents, "
    "TF_Status* status)"
)
def infer_shapes(
    op: COp,
    input_shapes: Raw,
    input_tensors: Raw,
    input_tensors_as_shapes: Raw,
    input_resource_contents: Raw,
    output_shapes: Raw,
    output_resource_contents: Raw,
) -> None:
    """A new list with the shapes of the op's outputs, for inputs of these shapes. The other arrays
    may be NULL, or have an item for each input or output: its value, its value as partly known
    sizes, or what it holds if it is a resource.
    """
    required(output_shapes, "output_shapes")
    if op.definition is None:
        raise InvalidArgumentError(f"{op.name} is a function, and only an op has a shape rule.")
    items = _items(input_shapes)
    addresses = read_array(input_tensors, len(items)) if input_tensors else [0] * len(items)
    values = [CTensor.at(address, "An input tensor") if address else None for address in addresses]
    given = [
        value.dtype if value else dtype_of(item.dtype) if item.dtype else None
        for value, item in zip(values, items, strict=True)
    ]
    specs = list(map(_spec, items, _input_dtypes(op, given)))
    as_sizes = _items(input_tensors_as_shapes)
    for place, (spec, value) in enumerate(zip(specs, values, strict=True)):
        held = _items(input_resource_contents[place]) if input_resource_contents else []
        if value is not None:
            specs[place] = spec_of(value.array(), value.dtype)
        elif held:
            specs[place] = replace(spec, contents=_spec(held[0], dtype_of(held[0].dtype)))
        elif place < len(as_sizes) and spec.dtype in dtypes.INDEX:
            sizes = _spec(as_sizes[place], spec.dtype).dims
            if sizes and spec.shape.is_compatible_with([len(sizes)]):
                specs[place] = Spec.holding(spec.dtype, sizes)
    attrs = op.plan(tuple(spec.dtype for spec in specs)).attrs
    attrs = op.context.functions.with_graphs(op.definition, specs, attrs)
    outputs = infer(op.definition, specs, attrs)
    output_shapes[0] = _new_list(outputs)
    if output_resource_contents:
        lists = c.lib.calloc(len(outputs) + 1, c.ffi.sizeof("void*"))
        output_resource_contents[0] = lists = c.ffi.cast("TF_ShapeAndTypeList**", lists)
        lists[0 : len(outputs)] = [_new_list([x.contents] if x.contents else []) for x in outputs]
