"""tf.compat.v1.autograph."""

from headrace.api.compat.v1._inheriting import inherit

__getattr__ = inherit(
    __name__,
    {
        "to_code": """autograph.to_code entity recursive ~arg_values ~arg_types
            ~indentation='\\x20\\x20' experimental_optional_features""",
        "to_graph": """autograph.to_graph entity recursive ~arg_values ~arg_types
            experimental_optional_features""",
    },
)
