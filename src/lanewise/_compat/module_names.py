"""Taichi's modules, and where each one's names are found here. `modules.py` makes them."""

from __future__ import annotations

from typing import NamedTuple


class Module(NamedTuple):
    #: What `import *` gives.
    exported: str = ""
    others: str = ""
    #: The modules of lanewise to look in, before `lanewise` itself. `theirs=module:ours` renames one.
    sources: str = ""
    #: Parts of Taichi's compiler and tools, which can be imported, and raise when used. `*` stands for any name.
    internals: str = ""


_DTYPES = """
    float32 f32 float64 f64 float16 f16 int8 i8 int16 i16 int32 i32 int64 i64 uint1 u1 uint8 u8 uint16 u16 uint32 u32
    uint64 u64
"""
_ERRORS = """
    TaichiAssertionError TaichiCompilationError TaichiNameError TaichiRuntimeError TaichiRuntimeTypeError
    TaichiSyntaxError TaichiTypeError
"""
_KEYS = "SHIFT ALT CTRL ESCAPE RETURN TAB BACKSPACE SPACE UP DOWN LEFT RIGHT CAPSLOCK LMB MMB RMB PRESS RELEASE"
_INTERNAL = Module(internals="*")

#: Each of these is a module of lanewise under a second name.
ALIASES = {
    "lang.simt": "simt",
    **{f"lang.simt.{name}": f"simt.{name}" for name in ("block", "grid", "subgroup", "warp")},
    "math.mathimpl": "math",
}

MODULES = {
    **dict.fromkeys(("aot.module", "aot.utils", "aot.conventions", "aot.conventions.gfxruntime140"), _INTERNAL),
    **dict.fromkeys(("aot.conventions.gfxruntime140.dr", "aot.conventions.gfxruntime140.sr"), _INTERNAL),
    "lang.any_array": Module("", "AnyArray", "AnyArray=_frontend.arrays:TracedArray", "AnyArrayAccess"),
    "lang.argpack": Module("ArgPack", "ArgPackType", "_frontend.argpacks"),
    **dict.fromkeys(("lang.ast", "lang.ast.ast_transformer", "lang.ast.ast_transformer_utils"), _INTERNAL),
    **dict.fromkeys(("lang.ast.checkers", "lang.ast.symbol_resolver", "lang.ast.transform"), _INTERNAL),
    "lang.common_ops": Module("", "TaichiOperations", "TaichiOperations=_frontend.values:Operand"),
    "lang.enums": Module(
        "Layout AutodiffMode SNodeGradType Format DeviceCapability",
        internals="AutodiffMode SNodeGradType to_boundary_enum",
    ),
    "lang.exception": Module(_ERRORS, "TaichiIndexError", internals="handle_exception_from_cpp"),
    "lang.expr": Module(
        "",
        "Expr integer_types real_types",
        "_frontend.values lang._type_lists",
        "make_constant_expr make_var_list make_expr_group",
    ),
    "lang.field": Module("BitpackedFields Field ScalarField", internals="SNodeHostAccessor SNodeHostAccess"),
    "lang.impl": Module(
        """axes deactivate_all_snodes field grouped ndarray one root static static_assert static_print stop_grad zero
        current_cfg get_runtime""",
        "all_types reset",
        "lang._type_lists",
        internals="""
            PyTaichi SrcInfoGuard begin_frontend_if begin_frontend_struct_for call_internal create_field_member
            expr_init expr_init_func expr_init_shared_array get_cuda_compute_capability index_nd mesh_relation_access
            pytaichi subscript ti_assert ti_bool ti_float ti_format ti_format_list_to_content_entries ti_int ti_print
            validate_subscript_index
        """,
    ),
    "lang.kernel_arguments": _INTERNAL,
    "lang.kernel_impl": Module(
        "data_oriented func kernel pyfunc real_func",
        "Func Kernel",
        "_frontend.functions _kernel.kernels",
        "TaichiCallableTemplateMapper",
    ),
    "lang.matrix": Module(
        "Matrix Vector MatrixField MatrixNdarray VectorNdarray",
        "MatrixType VectorType make_matrix",
        "_frontend.annotations make_matrix=_frontend.matrix:Matrix",
        "make_matrix_with_shape",
    ),
    "lang.matrix_ops": Module(internals="E"),
    "lang.matrix_ops_utils": _INTERNAL,
    "lang.mesh": Module("Mesh MeshInstance", internals="*"),
    "lang.misc": Module(
        """i ij ijk ijkl ijl ik ikl il j jk jkl jl k kl l x86_64 x64 dx11 dx12 arm64 cpu cuda amdgpu gles gpu metal
        opengl vulkan extension loop_config global_thread_idx assume_in_range block_local cache_read_only init
        mesh_local no_activate reset mesh_patch_idx Extension is_extension_supported""",
        internals="check_require_version prepare_sandbox timeline_clear timeline_save",
    ),
    "lang.ops": Module(
        """acos asin atan2 atomic_and atomic_or atomic_xor atomic_max atomic_sub atomic_min atomic_add atomic_mul
        bit_cast bit_shr cast ceil cos exp floor frexp log random raw_mod raw_div round rsqrt sin sqrt tan tanh max min
        select abs pow""",
        """add assign bit_and bit_not bit_or bit_sar bit_shl bit_xor clz cmp_eq cmp_ge cmp_gt cmp_le cmp_lt cmp_ne
        floordiv ifte is_taichi_expr logical_and logical_not logical_or max_impl min_impl mod mul neg popcnt sub
        truediv""",
        "lang._operators _frontend.language",
        "stack_info wrap_if_not_expr writeback_binary",
    ),
    "lang.runtime_ops": Module("sync"),
    "lang.shell": _INTERNAL,
    "lang.snode": Module("activate append deactivate get_addr is_active length rescale_index SNode"),
    "lang.source_builder": _INTERNAL,
    "lang.struct": Module("Struct StructField dataclass", "StructType", "_frontend.annotations"),
    "lang.util": Module(internals="get_clangpp get_traceback has_clangpp to_paddle_type"),
    "linalg.matrixfree_cg": Module("LinearOperator MatrixFreeCG MatrixFreeBICGSTAB", sources="linalg"),
    "linalg.sparse_cg": Module("SparseCG", sources="linalg"),
    "linalg.sparse_matrix": Module("SparseMatrix SparseMatrixBuilder", sources="linalg"),
    "linalg.sparse_solver": Module("SparseSolver", sources="linalg"),
    "profiler.kernel_metrics": Module("CuptiMetric get_predefined_cupti_metrics", sources="profiler", internals="*"),
    "profiler.kernel_profiler": Module(
        """clear_kernel_profiler_info collect_kernel_profiler_metrics get_kernel_profiler_total_time
        print_kernel_profiler_info query_kernel_profiler_info set_kernel_profiler_metrics
        set_kernel_profiler_toolkit""",
        sources="profiler",
        internals="KernelProfiler StatisticalResult default_cupti_metrics get_default_kernel_profiler",
    ),
    "profiler.memory_profiler": Module("print_memory_profiler_info", sources="profiler"),
    "profiler.scoped_profiler": Module("print_scoped_profiler_info clear_scoped_profiler_info", sources="profiler"),
    "tools.diagnose": Module(internals="main"),
    "tools.image": Module(internals="cook_image_to_bytes"),
    "tools.video": Module(
        internals="""
            FRAME_DIR FRAME_FN_TEMPLATE accelerate_video crop_video ffmpeg_common_args get_ffmpeg_path
            interpolate_frames make_video mp4_to_gif scale_video
        """
    ),
    "types.annotations": Module("template sparse_matrix_builder", "Template", "_frontend.annotations"),
    "types.compound_types": Module("matrix vector struct argpack", "CompoundType", "types _frontend.annotations"),
    "types.ndarray_type": Module(
        "ndarray",
        "NdarrayType NdarrayTypeMetadata",
        "types _frontend.arrays NdarrayTypeMetadata=_frontend.arrays:ArrayDescription",
    ),
    "types.primitive_types": Module(
        f"{_DTYPES} ref",
        "RefType real_types real_type_ids integer_types integer_type_ids all_types type_ids",
        "RefType=_frontend.annotations:Reference lang._type_lists",
    ),
    "types.quant": Module(
        "int fixed float", sources=" ".join(f"{n}=types:quant.{n}" for n in ("int", "fixed", "float"))
    ),
    "types.texture_type": Module(
        "texture rw_texture",
        "TextureType RWTextureType FORMAT2TY_CH TY_CH2FORMAT",
        "types _frontend.textures lang._type_lists",
    ),
    "types.utils": Module("is_signed is_integral is_real is_tensor", sources="types"),
    "ui.gui": Module("GUI rgb_to_hex hex_to_rgb", internals="core_vec core_veci"),
    "ui.scene": Module(
        internals="gen_normals gen_normals_kernel gen_normals_kernel_indexed get_normals_field normals_field_cache"
    ),
    "ui.staging_buffer": _INTERNAL,
    "ui.ui": Module(f"Camera Canvas Gui Scene Window ProjectionMode make_camera {_KEYS}", sources="ui"),
    "ui.utils": Module(internals="get_field_info"),
    "ui.window": Module(others="PRESS RELEASE", sources="ui"),
}
