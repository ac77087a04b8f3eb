"""What TensorBoard's profiler reads: for each device a plane, with a line of events per thread."""

from __future__ import annotations

ENUMS: dict[str, str] = {}

MESSAGES = {
    "XSpace": "1 planes XPlane[]; 4 hostnames string[]",
    "XPlane": """2 name string; 3 lines XLine[]; 4 event_metadata int64->XEventMetadata;
        5 stat_metadata int64->XStatMetadata""",
    "XLine": "1 id int64; 4 events XEvent[]",
    "XEvent": "1 metadata_id int64; 2 offset_ps int64 @data; 3 duration_ps int64; 4 stats XStat[]",
    "XStat": "1 metadata_id int64; 5 str_value string @value",
    "XEventMetadata": "1 id int64; 2 name string",
    "XStatMetadata": "1 id int64; 2 name string",
}
