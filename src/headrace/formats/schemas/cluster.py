"""The jobs of a cluster, and one server's place among them."""

from __future__ import annotations

IMPORTS = ("config",)

ENUMS: dict[str, str] = {}

MESSAGES = {
    "JobDef": "1 name string; 2 tasks int32->string",
    "ClusterDef": "1 job JobDef[]",
    "ServerDef": """1 cluster ClusterDef; 2 job_name string; 3 task_index int32;
        4 default_session_config ConfigProto; 5 protocol string; 6 port int32; 8 replica int32""",
}
