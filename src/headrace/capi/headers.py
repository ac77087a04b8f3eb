"""The headers that several modules declare functions in."""

from __future__ import annotations

from headrace.capi.declaring import Header

MACROS = Header(
    "tensorflow/c/c_api_macros.h",
    "Macros that the other headers use.",
    ("<stdbool.h>", "<stddef.h>", "<stdint.h>"),
)
MACROS.verbatim(
    '#define TF_CAPI_EXPORT __attribute__((visibility("default")))',
    "Marks a function of the library.",
)
MACROS.verbatim("#define TF_Bool unsigned char", "A truth value of one byte.")
MACROS.verbatim(
    "#define TF_OFFSET_OF_END(TYPE, MEMBER) (offsetof(TYPE, MEMBER) + sizeof(((TYPE*)0)->MEMBER))",
    "The size of a struct up to and including a member.",
)
MACROS.verbatim(
    """
    #ifdef __cplusplus
    #define TF_DEFAULT(value) = value
    #else
    #define TF_DEFAULT(value)
    #endif
    """,
    "The initial value of a member in C++. A C program sets it itself.",
)

STATUS = Header("tensorflow/c/tf_status.h", "The outcome of a call.", (MACROS.path,))
BUFFER = Header("tensorflow/c/tf_buffer.h", "Blocks of bytes.", (MACROS.path,))
DATATYPE = Header("tensorflow/c/tf_datatype.h", "Element types.", (MACROS.path,))
ATTRTYPE = Header("tensorflow/c/tf_attrtype.h", "The kinds of attribute.", (MACROS.path,))
TENSOR = Header("tensorflow/c/tf_tensor.h", "Tensors in memory.", (DATATYPE.path, STATUS.path))
# This one has only inline functions, and is the file tstring.h.
INLINE_STRINGS = "tensorflow/core/platform/ctstring.h"
TSTRING = Header(
    "tensorflow/c/tf_tstring.h",
    "The elements of string tensors, for callers that cannot use inline functions.",
    (TENSOR.path, INLINE_STRINGS),
)
C_API = Header(
    "tensorflow/c/c_api.h",
    "Graphs, functions and sessions.",
    (ATTRTYPE.path, BUFFER.path, TSTRING.path),
)

ATTRTYPE.declare(
    """
    typedef enum TF_AttrType {
      TF_ATTR_STRING, TF_ATTR_INT, TF_ATTR_FLOAT, TF_ATTR_BOOL, TF_ATTR_TYPE, TF_ATTR_SHAPE,
      TF_ATTR_TENSOR, TF_ATTR_PLACEHOLDER, TF_ATTR_FUNC
    } TF_AttrType;
    """,
    "What an attribute holds, or holds a list of.",
)
