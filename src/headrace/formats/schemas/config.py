"""The options of a Session and of one of its runs."""

from __future__ import annotations

IMPORTS = ("graph",)

ENUMS = {
    "OptimizerOptions.Level": "L1=0 L0=-1",
    "OptimizerOptions.GlobalJitLevel": "DEFAULT=0 OFF=-1 ON_1=1 ON_2=2",
    "RewriterConfig.Toggle": "DEFAULT=0 ON=1 OFF=2 AGGRESSIVE=3",
    "RunOptions.TraceLevel": "NO_TRACE=0 SOFTWARE_TRACE=1 HARDWARE_TRACE=2 FULL_TRACE=3",
}

MESSAGES = {
    "ConfigProto": """1 device_count string->int32; 2 intra_op_parallelism_threads int32;
        3 placement_period int32; 4 device_filters string[]; 5 inter_op_parallelism_threads int32;
        6 gpu_options GPUOptions; 7 allow_soft_placement bool; 8 log_device_placement bool;
        9 use_per_session_threads bool; 10 graph_options GraphOptions;
        11 operation_timeout_in_ms int64; 15 isolate_session_state bool""",
    "GPUOptions": """1 per_process_gpu_memory_fraction double; 2 allocator_type string;
        3 deferred_deletion_bytes int64; 4 allow_growth bool; 5 visible_device_list string;
        8 force_gpu_compatible bool""",
    "GraphOptions": """2 enable_recv_scheduling bool; 3 optimizer_options OptimizerOptions;
        5 infer_shapes bool; 6 place_pruned_graph bool; 10 rewrite_options RewriterConfig""",
    "OptimizerOptions": """1 do_common_subexpression_elimination bool; 2 do_constant_folding bool;
        3 opt_level OptimizerOptions.Level; 4 do_function_inlining bool;
        5 global_jit_level OptimizerOptions.GlobalJitLevel; 6 max_folded_constant_in_bytes int64;
        7 cpu_global_jit bool""",
    "RewriterConfig": """1 layout_optimizer RewriterConfig.Toggle; 2 disable_model_pruning bool;
        3 constant_folding RewriterConfig.Toggle; 7 arithmetic_optimization RewriterConfig.Toggle;
        8 dependency_optimization RewriterConfig.Toggle; 9 loop_optimization RewriterConfig.Toggle;
        10 function_optimization RewriterConfig.Toggle; 13 shape_optimization RewriterConfig.Toggle;
        14 remapping RewriterConfig.Toggle; 17 min_graph_nodes int32;
        19 disable_meta_optimizer bool""",
    "RunOptions": """1 trace_level RunOptions.TraceLevel; 2 timeout_in_ms int64;
        3 inter_op_thread_pool int32; 5 output_partition_graphs bool;
        7 report_tensor_allocations_upon_oom bool""",
    "RunMetadata": "3 partition_graphs GraphDef[]; 4 function_graphs RunMetadata.FunctionGraphs[]",
    "RunMetadata.FunctionGraphs": """1 partition_graphs GraphDef[];
        2 pre_optimization_graph GraphDef; 3 post_optimization_graph GraphDef""",
}
