"""TFE_Op: the name, inputs and attributes of a call, and running it."""

from __future__ import annotations

from collections.abc import Sequence

from headrace.capi import buffers
from headrace.capi.attributes import KINDS
from headrace.capi.eager import attributes
from headrace.capi.eager.attributes import Setting
from headrace.capi.eager.contexts import CContext
from headrace.capi.eager.headers import EAGER, EAGER_EXPERIMENTAL
from headrace.capi.eager.tensors import CHandle
from headrace.capi.handles import Handle, Raw, deleter, required
from headrace.core.cancellation import CURRENT, Cancellation
from headrace.core.device import CPU_NAME, Local
from headrace.core.device_spec import merged_device
from headrace.core.dtypes import DType, resource
from headrace.core.errors import InvalidArgumentError, NotFoundError
from headrace.core.op import Call, Op, dispatch
from headrace.core.registry import OPS
from headrace.core.signature import Attrs
from headrace.core.tensor import Tensor
from headrace.formats.protos import message_class
from headrace.graph.attr_values import attr_layout
from headrace.graph.calls import call_graph, function_call
from headrace.ops.streams import with_new_stream

NameAttrList = message_class("graph", "NameAttrList")
# Requests that mean what no request does, in a context without custom devices.
_DEFAULT = frozenset(["", "/device:CPU:0", CPU_NAME])


def find_op(name: str) -> Op:
    try:
        return OPS[name]
    except KeyError:
        raise NotFoundError(f"There is no op or function named {name!r}.") from None


class COp(Handle, name="TFE_Op", header=EAGER):
    """A call that is being put together. Running it removes its inputs, and keeps the rest."""

    # Most calls leave these as they are, and so do not pay for setting them.
    device = ""
    node_name: str | None = None
    cancellation: Cancellation | None = None
    # The first error of a function that has no status, which running the op reports.
    failure: Exception | None = None
    # Whether no attribute is a tensor, and so all can be hashed.
    is_hashable = True
    # Pairs of the position and the length of each list of inputs.
    lists: tuple[tuple[int, int], ...] = ()
    # What C has borrowed: inputs, until the op has run, and a view of the attributes.
    lent: tuple[CHandle, ...] = ()
    view: COpAttrs | None = None

    def __init__(self, context: CContext, name: str | None) -> None:
        self.context, self.name = context, name
        # None for a function.
        self.definition = (
            None if name is None or name in context.functions.definitions else find_op(name)
        )
        self.inputs: list[CHandle] = []
        self.settings: dict[str, Setting] = {}

    @classmethod
    def of(cls, context: CContext, call: Call) -> COp:
        """The op that would make this call."""
        graph, name_of = call.function, context.functions.name_of
        op = cls(context, call.op.name if graph is None else name_of(graph).name)
        op.inputs += map(CHandle, call.inputs)
        if graph is None:
            for name, setting in attributes.settings_of(call, name_of).items():
                op.set(name, setting)
        return op

    def reset(self, name: str) -> None:
        """Makes it a new op at the same address."""
        new = COp(self.context, name)
        self._take_back()
        self.__dict__ = vars(new) | {"address": self.address, "view": self.view}

    def set(self, name: str, setting: Setting) -> None:
        field, is_list, _ = setting
        if field == "type" and not is_list and self.definition is not None:
            # As in TensorFlow, an input's type prevails. Bindings set defaults over it.
            for arg in self.definition.signature.inputs[: len(self.inputs)]:
                if arg.type == name:
                    return
        self.settings[name] = setting
        if field == "tensor":
            self.is_hashable = False

    def defer(self, error: Exception) -> None:
        self.failure = self.failure or error

    def _take_back(self) -> None:
        for handle in self.lent:
            handle.release()
        self.lent = ()

    def release(self) -> None:
        self.live.pop(self.address, None)
        if self.lent:
            self._take_back()
        if self.view is not None:
            self.view.release()
            self.view = None

    def attrs_so_far(self) -> Attrs:
        """Those that are set, and those that follow from the inputs."""
        if self.definition is None:
            return {}
        signature, dtypes = self.definition.signature, [h.tensor.dtype for h in self.inputs]
        given = attributes.checked(signature, self.settings.items())
        return attributes.inferred(signature, given, dtypes, dict(self.lists))

    def plan(self, dtypes: tuple[DType, ...]) -> attributes.Plan:
        if self.definition is None:
            raise InvalidArgumentError(f"{self.name} is a function, and not an op.")
        plan = attributes.plan if self.is_hashable else attributes.plan.__wrapped__
        return plan(self.definition.signature, tuple(self.settings.items()), dtypes, self.lists)

    def execute(self, room: int) -> Sequence[Tensor]:
        """Makes the call, unless it has more outputs than there is room for."""
        if self.failure is not None:
            raise type(self.failure)(*self.failure.args)
        definition, context = self.definition, self.context
        inputs = [handle.tensor for handle in self.inputs]
        is_plain = context.is_plain and self.device in _DEFAULT and self.cancellation is None
        try:
            if definition is None:
                return self._call_function(inputs, room, is_plain)
            attrs, count, needs_context = self.plan(tuple([tensor.dtype for tensor in inputs]))
            if count > room:
                raise self._no_room(count, room)
            if is_plain and not needs_context:
                return dispatch(Call(definition, inputs, attrs))
            if needs_context:
                attrs = context.functions.with_graphs(definition, inputs, attrs)
            attrs = attrs if context.graph is None else with_new_stream(attrs)
            return self._run(Call(definition, inputs, attrs, self.node_name))
        finally:
            self.inputs, self.lists = [], ()
            if self.lent:
                self._take_back()

    def _call_function(self, inputs: list[Tensor], room: int, is_plain: bool) -> Sequence[Tensor]:
        if self.name is None:
            raise InvalidArgumentError("The op has no type. Call TF_AbstractOpSetOpType first.")
        graph = self.context.functions.callable_on(self.name, inputs, self.settings)
        if len(graph.outputs) > room:
            raise self._no_room(len(graph.outputs), room)
        if is_plain:
            return call_graph(graph, inputs)
        return self._run(function_call(graph, inputs, self.node_name))

    def _no_room(self, count: int, room: int) -> InvalidArgumentError:
        return InvalidArgumentError(f"{self.name} has {count} outputs, but has room for {room}.")

    def _run(self, call: Call) -> Sequence[Tensor]:
        context, thread = self.context, self.context.thread
        device = self._placed(call.inputs) if context.custom_devices else self.device
        # The ops that a custom device runs meanwhile can be cancelled with this one.
        outer, token = thread.requested, CURRENT.set(self.cancellation or CURRENT.get())
        thread.requested = self.device
        try:
            return context.within(device, context.run, call)
        finally:
            thread.requested = outer
            CURRENT.reset(token)

    def _placed(self, inputs: Sequence[Tensor]) -> str:
        """The device to ask for, once the custom device of an input has had its say."""
        customs = self.context.custom_devices
        if self.device not in customs and all(x.dtype is not resource for x in inputs):
            for name in (tensor.device for tensor in inputs):
                if name in customs:
                    return name if customs[name].attracts(self) else self.device or Local.cpu_name()
        return self.device


class COpAttrs(Handle, name="TFE_OpAttrs", header=EAGER_EXPERIMENTAL):
    """The attributes of an op, which last as long as it does."""

    def __init__(self, op: COp) -> None:
        self.op = op

    def settings(self) -> dict[str, Setting]:
        op = self.op
        layout = attr_layout(op.definition.signature) if op.definition else {}
        found = {
            name: attributes.setting_of(*layout[name], x) for name, x in op.attrs_so_far().items()
        }
        return found | op.settings


deleter(EAGER, "void TFE_DeleteOp(TFE_Op* op)")


@EAGER.function("TFE_Op* TFE_NewOp(TFE_Context* ctx, const char* name, TF_Status* status)")
def new_op(ctx: CContext, name: str) -> COp:
    """A call of the op or function of this name."""
    return COp(ctx, name)


@EAGER_EXPERIMENTAL.function(
    "void TFE_OpReset(TFE_Op* op, const char* name, const char* device_name, TF_Status* status)"
)
def reset(op: COp, name: str, device_name: str | None) -> None:
    """Makes the op a new one. The device may be NULL."""
    op.reset(name)
    if device_name:
        set_device(op, device_name)


@EAGER.function("const char* TFE_OpGetName(const TFE_Op* op, TF_Status* status)")
def get_name(op: COp) -> str | None:
    """The name of the op or function."""
    return op.name


@EAGER.function("TFE_Context* TFE_OpGetContext(const TFE_Op* op, TF_Status* status)")
def get_context(op: COp) -> Raw:
    """The context that the op was made with."""
    return op.context.address


@EAGER.function("void TFE_OpSetDevice(TFE_Op* op, const char* device_name, TF_Status* status)")
def set_device(op: COp, device_name: str | None) -> None:
    """Asks for a device, by a whole or partial name."""
    op.device = merged_device("", device_name or "")


@EAGER.function("const char* TFE_OpGetDevice(const TFE_Op* op, TF_Status* status)")
def get_device(op: COp) -> str:
    """The device that is asked for, or an empty string."""
    return op.device


@EAGER.function("void TFE_OpAddInput(TFE_Op* op, TFE_TensorHandle* input, TF_Status* status)")
def add_input(op: COp, input: CHandle) -> None:
    """Adds the next input. The handle may be deleted at once."""
    op.inputs.append(input)


@EAGER.function(
    "void TFE_OpAddInputList(TFE_Op* op, TFE_TensorHandle* inputs[num_inputs], int num_inputs, "
    "TF_Status* status)"
)
def add_input_list(op: COp, inputs: list[CHandle]) -> None:
    """Adds the next input, which is a list."""
    op.lists += ((len(op.inputs), len(inputs)),)
    op.inputs += inputs


@EAGER.function("int TFE_OpGetFlatInputCount(const TFE_Op* op, TF_Status* status)", failed=-1)
def input_count(op: COp) -> int:
    """The number of tensors that have been added."""
    return len(op.inputs)


@EAGER.function(
    "TFE_TensorHandle* TFE_OpGetFlatInput(const TFE_Op* op, int index, TF_Status* status)"
)
def get_input(op: COp, index: int) -> CHandle:
    """An input. The op holds the handle until it has run, and the caller must not delete it."""
    if not 0 <= index < len(op.inputs):
        raise InvalidArgumentError(f"{op.name} has {len(op.inputs)} inputs, and no input {index}.")
    handle = op.inputs[index]
    if handle not in op.lent:
        handle.holders = handle.holders + 1 if handle.address else 1
        op.lent += (handle,)
    return handle


def _length(op: COp, name: str, role: str) -> int:
    if op.definition is None:
        declared = op.context.functions.definition(op.name or "").signature
        if any(arg.name == name for arg in getattr(declared, f"{role}_arg")):
            return 1
    else:
        signature = op.definition.signature
        for arg in getattr(signature, f"{role}s"):
            if arg.name == name:
                return attributes.length_of(
                    signature, arg, signature.defaults | {**op.attrs_so_far()}
                )
    raise InvalidArgumentError(f"{op.name} has no {role} named {name}.")


@EAGER.function(
    "int TFE_OpGetInputLength(TFE_Op* op, const char* input_name, TF_Status* status)", failed=-1
)
def input_length(op: COp, input_name: str) -> int:
    """The number of tensors in an input."""
    return _length(op, input_name, "input")


@EAGER.function(
    "int TFE_OpGetOutputLength(TFE_Op* op, const char* output_name, TF_Status* status)", failed=-1
)
def output_length(op: COp, output_name: str) -> int:
    """The number of tensors in an output."""
    return _length(op, output_name, "output")


@EAGER.function(
    "TF_AttrType TFE_OpGetAttrType(TFE_Op* op, const char* attr_name, unsigned char* is_list, "
    "TF_Status* status)"
)
def attr_type(op: COp, attr_name: str, is_list: Raw) -> int:
    """What an attribute holds, and whether it holds a list."""
    layout = attr_layout(op.definition.signature) if op.definition else {}
    if attr_name not in layout:
        raise InvalidArgumentError(f"{op.name} has no attribute named {attr_name}.")
    field, required(is_list, "is_list")[0] = layout[attr_name]
    return list(KINDS).index(field)


@EAGER.function(
    "TF_AttrType TFE_OpNameGetAttrType(TFE_Context* ctx, const char* name, const char* attr_name, "
    "unsigned char* is_list, TF_Status* status)"
)
def attr_type_by_name(ctx: CContext, name: str, attr_name: str, is_list: Raw) -> int:
    """TFE_OpGetAttrType, for the op of this name."""
    return attr_type(COp(ctx, name), attr_name, is_list)


@EAGER.function(
    "void TFE_Execute(TFE_Op* op, TFE_TensorHandle** retvals, int* num_retvals, TF_Status* status)"
)
def execute(op: COp, retvals: Raw, num_retvals: Raw) -> None:
    """Runs or queues the op, and gives new handles. `*num_retvals` is the room in `retvals`, and
    becomes the number of outputs.
    """
    if not num_retvals:
        raise InvalidArgumentError("num_retvals is NULL.")
    count = 0
    for tensor in op.execute(num_retvals[0] if retvals else 0):
        retvals[count] = CHandle(tensor).pointer()
        count += 1
    num_retvals[0] = count


@EAGER_EXPERIMENTAL.function("const TFE_OpAttrs* TFE_OpGetAttrs(const TFE_Op* op)")
def get_attrs(op: COp) -> COpAttrs:
    """The op's attributes, with those that follow from its inputs."""
    op.view = op.view or COpAttrs(op)
    return op.view


@EAGER_EXPERIMENTAL.function("void TFE_OpAddAttrs(TFE_Op* op, const TFE_OpAttrs* attrs)")
def add_attrs(op: COp, attrs: COpAttrs) -> None:
    """Copies those of the attributes that the op does not have yet."""
    for name, setting in (attrs.settings() | op.settings).items():
        op.set(name, setting)


@EAGER_EXPERIMENTAL.function(
    "void TFE_OpAttrsSerialize(const TFE_OpAttrs* attrs, TF_Buffer* buf, TF_Status* status)"
)
def serialise_attrs(attrs: COpAttrs, buf: Raw) -> None:
    """Fills the buffer with a NameAttrList of the op's name and attributes."""
    encoded = attributes.encoded(attrs.settings().items())
    buffers.fill(buf, buffers.serialised(NameAttrList(name=attrs.op.name, attr=encoded)))
