"""Small problems that between them take every branch of the PyPTO sources."""

CUBE = [[32, 32], [32, 64], [32, 64]]
PAGED = {"page_size": 32, "kv_heads": 2}
W4 = {"scheme": "w4a16", "group_size": 32}
ON_ROWS = (
    *("rms_norm", "layer_norm", "add_rms_norm", "swiglu"),
    *("dynamic_quant", "swiglu_quant", "add_rms_norm_quant"),
)
CASES = [
    ("add", [1], "float32", [64], {}),
    ("add", [1000], "bfloat16", [96], {"inputs": "special"}),
    ("add", [37, 21], "float16", [16, 8], {"layout": "ji", "b_shape": "21"}),
    ("sub", [37, 21], "float16", [8, 21], {"b_shape": "37x1", "b_dtype": "float32"}),
    ("mul", [3, 5, 7, 9], "float32", [1, 2, 2, 8], {"b_shape": "5x1x9"}),
    ("div", [9, 50], "float32", [4, 50], {"b_shape": "1"}),
    ("div", [9, 50], "float16", [4, 32], {"b_shape": "1"}),
    ("maximum", [7, 2, 64], "int32", [1, 1, 32], {"b_shape": "7x1x1"}),
    ("maximum", [9, 50], "int8", [4, 32], {}),
    ("maximum", [9, 50], "bfloat16", [4, 32], {}),
    *[
        (op, [9, 50], dtype, [4, 32], {"inputs": inputs})
        for op in ("relu", "exp", "gelu", "sigmoid", "silu", "cast")
        for dtype, inputs in (("float32", "large"), ("float16", "special"), ("bfloat16", "normal"))
    ],
    ("gelu", [64, 512], "float32", [8, 512], {}),
    ("cast", [9, 50], "float16", [4, 32], {"out_dtype": "bfloat16"}),
    ("cast", [9, 50], "bfloat16", [4, 32], {"out_dtype": "float16"}),
    ("cast", [9, 50], "float16", [4, 32], {"out_dtype": "float16"}),
    ("rope", [7, 5, 40], "bfloat16", [2, 3, 16], {}),
    ("rope", [1, 4, 64], "float32", [1, 4, 32], {}),
    *[
        (op, *rest)
        for op in ("softmax", "reduce_sum", "reduce_max")
        for rest in (
            ([9, 50], "float32", [4, 50], {"inputs": "large"}),
            ([300], "bfloat16", [64], {}),
            ([9, 50], "float16", [16, 16], {"layout": "ji"}),
            ([3, 19, 5, 2], "float32", [1, 8, 2, 2], {"axis": 1}),
        )
    ],
    *[
        (op, shape, dtype, tile, {})
        for op in ON_ROWS
        for shape, dtype, tile in (
            ([2, 5, 100], "float32", [1, 4, 100]),
            ([9, 200], "float16", [4, 64]),
            ([96], "bfloat16", [96]),
        )
    ],
    ("transpose", [37, 50], "float16", [16, 32], {}),
    ("transpose", [37, 50], "float32", [16, 32], {"layout": "ji"}),
    ("transpose", [2, 37, 50], "bfloat16", [1, 16, 32], {}),
    ("transpose", [2, 3, 17, 20], "int32", [1, 2, 16, 16], {}),
    ("transpose", [37, 50], "int64", [16, 32], {}),
    ("fill", [37, 50], "int32", [8, 16], {}),
    ("fill", [37, 50], "int32", [], {"layout": "ji"}),
    ("fill", [1, 1], "int32", [], {}),
    ("matmul", [1, 1, 1], "float32", CUBE, {}),
    ("matmul", [70, 37, 40], "float32", CUBE, {"a_trans": True, "bias": True}),
    ("matmul", [20, 37, 70], "float16", CUBE, {"b_trans": True, "bias": True}),
    ("matmul", [20, 64, 96], "bfloat16", CUBE, {"bias": True, "b_format": "nz"}),
    ("matmul", [2, 20, 64, 96], "float16", CUBE, {"b_trans": True, "b_format": "nz"}),
    ("matmul", [2, 3, 17, 100, 9], "bfloat16", CUBE, {"bias": True}),
    ("matmul", [17, 200, 40], "float16", CUBE, {"out_dtype": "float32", "split_k": 2}),
    ("matmul", [2, 17, 200, 40], "float32", CUBE, {"split_k": 2}),
    ("matmul", [33, 100, 40], "int8", CUBE, {"bias": True}),
    ("matmul", [2, 33, 100, 40], "int8", CUBE, {"bias": True}),
    ("quant_matmul", [2, 20, 128, 96], "float32", CUBE, W4 | {"split_k": 2}),
    ("quant_matmul", [2, 20, 128, 96], "float16", CUBE, {"split_k": 2, "b_format": "nz"}),
    ("quant_matmul", [20, 128, 96], "float16", CUBE, {"b_format": "nz", "split_k": 2}),
    ("quant_matmul", [2, 20, 100, 70], "bfloat16", CUBE, {"bias": True, "a_trans": True}),
    ("quant_matmul", [20, 100, 70], "bfloat16", CUBE, {"scheme": "w8a16"}),
    ("quant_matmul", [2, 20, 100, 70], "float32", CUBE, {"scheme": "w8a16", "bias": True}),
    ("quant_matmul", [20, 128, 64], "float16", CUBE, W4),
    ("quant_matmul", [20, 128, 64], "bfloat16", CUBE, W4 | {"b_trans": True}),
    ("quant_matmul", [20, 100, 71], "bfloat16", CUBE, W4 | {"bias": True}),
    ("quant_matmul", [2, 20, 101, 70], "float32", CUBE, W4 | {"b_trans": True, "a_trans": True}),
    ("grouped_matmul", [3, 100, 64, 96], "bfloat16", CUBE, {"group_sizes": "90 0 10"}),
    ("grouped_matmul", [3, 50, 64, 96], "float16", CUBE, {"b_format": "nz", "b_trans": True}),
    ("grouped_matmul", [1, 50, 200, 40], "float32", CUBE, {"split_k": 2}),
    ("grouped_matmul", [4, 9, 64, 96], "float16", CUBE, {"scheme": "w8a8", "b_format": "nz"}),
    ("grouped_matmul", [3, 50, 70, 90], "bfloat16", CUBE, {"scheme": "w8a16"}),
    ("grouped_matmul", [3, 50, 128, 64], "float16", CUBE, W4 | {"group_sizes": "skewed"}),
    ("grouped_matmul", [3, 50, 70, 90], "float16", CUBE, W4 | {"b_trans": True}),
    ("qr", [12, 8], "float32", [4, 16, 16], {}),
    ("qr", [2, 3, 7, 10], "float32", [3, 16, 32], {"inputs": "rank_deficient"}),
    ("qr", [20, 6], "float32", [8, 20, 6], {"some": False, "inputs": "scaled"}),
    ("qr", [1, 1], "float32", [1, 1, 1], {"inputs": "zero"}),
    ("attention", [2, 2, 40, 64, 32], "float16", [16, 32], {}),
    ("attention", [1, 4, 40, 70, 24], "float32", [32, 32], {"kv_heads": 2, "kv_splits": 2}),
    ("attention", [1, 4, 70, 70, 32], "bfloat16", [32, 16], {"causal": True, "kv_heads": 2}),
    ("attention", [1, 6, 7, 90, 32], "float16", [16, 32], {"causal": True, "kv_heads": 2}),
    ("attention", [1, 2, 33, 33, 16], "float16", [16, 64], {"causal": True, "inputs": "large"}),
    ("attention", [1, 2, 9, 33, 48], "float16", [16, 64], {"v_size": 32, "v_in_k": True}),
    ("attention", [3, 4, 1, 100, 32], "bfloat16", [16, 16], PAGED | {"product_rows": 1}),
    ("attention", [2, 4, 20, 100, 32], "float16", [16, 32], PAGED | {"causal": True}),
    ("attention", [2, 4, 1, 70, 48], "float16", [16, 64], PAGED | {"v_size": 32, "v_in_k": True}),
]
