"""Taichi's options of `ti.init` that have no meaning here."""

from __future__ import annotations

#: They are accepted, and do nothing.
IGNORED_OPTIONS = frozenset(
    """
    advanced_optimization allow_nv_shader_extension auto_mesh_local auto_mesh_local_default_occupacy
    cache_loop_invariant_global_vars
    cfg_optimization cpu_block_dim_adaptive cuda_stack_limit default_ad_stack_size default_up demote_dense_struct_fors
    demote_no_access_mesh_fors detect_read_only device_memory_fraction experimental_auto_mesh_local
    external_optimization_level flatten_if force_scalarize_matrix gdb_trigger gpu_max_reg half2_vectorization
    kernel_profiler_toolkit lower_access make_block_local make_cpu_multithreading_loop make_mesh_block_local
    max_block_dim mesh_localize_all_attr_mappings mesh_localize_from_end_mapping mesh_localize_to_end_mapping
    move_loop_invariant_outside_if num_compile_threads offline_cache_cleaning_factor offline_cache_cleaning_policy
    opt_level optimize_mesh_reordered_mapping print_accessor_ir print_full_traceback print_ir_dbg_info
    print_kernel_amdgcn print_kernel_asm print_kernel_llvm_ir print_kernel_llvm_ir_optimized print_preprocessed_ir
    print_struct_llvm_ir quant_opt_atomic_demotion quant_opt_store_fusion real_matrix_scalarize require_version
    short_circuit_operators simplify_after_lower_access simplify_before_lower_access timeline unrolling_limit
    use_llvm verbose verbose_kernel_launches vk_api_version
    """.split()
)
