"""Taichi's options of `ti.init` that have no meaning here."""

from __future__ import annotations

from typing import TypedDict


class IgnoredOptions(TypedDict, total=False):
    """They are accepted, and do nothing."""

    advanced_optimization: object
    allow_nv_shader_extension: object
    auto_mesh_local: object
    auto_mesh_local_default_occupacy: object
    cache_loop_invariant_global_vars: object
    cfg_optimization: object
    cpu_block_dim_adaptive: object
    cuda_stack_limit: object
    default_ad_stack_size: object
    default_up: object
    demote_dense_struct_fors: object
    demote_no_access_mesh_fors: object
    detect_read_only: object
    device_memory_fraction: object
    experimental_auto_mesh_local: object
    external_optimization_level: object
    flatten_if: object
    force_scalarize_matrix: object
    gdb_trigger: object
    gpu_max_reg: object
    half2_vectorization: object
    kernel_profiler_toolkit: object
    lower_access: object
    make_block_local: object
    make_cpu_multithreading_loop: object
    make_mesh_block_local: object
    max_block_dim: object
    mesh_localize_all_attr_mappings: object
    mesh_localize_from_end_mapping: object
    mesh_localize_to_end_mapping: object
    move_loop_invariant_outside_if: object
    num_compile_threads: object
    offline_cache_cleaning_factor: object
    offline_cache_cleaning_policy: object
    opt_level: object
    optimize_mesh_reordered_mapping: object
    print_accessor_ir: object
    print_full_traceback: object
    print_ir_dbg_info: object
    print_kernel_amdgcn: object
    print_kernel_asm: object
    print_kernel_llvm_ir: object
    print_kernel_llvm_ir_optimized: object
    print_preprocessed_ir: object
    print_struct_llvm_ir: object
    quant_opt_atomic_demotion: object
    quant_opt_store_fusion: object
    real_matrix_scalarize: object
    require_version: object
    short_circuit_operators: object
    simplify_after_lower_access: object
    simplify_before_lower_access: object
    timeline: object
    unrolling_limit: object
    use_llvm: object
    verbose: object
    verbose_kernel_launches: object
    vk_api_version: object


IGNORED_OPTIONS = IgnoredOptions.__optional_keys__
