"""Kernels at PyPTO's tensor level. `way` picks one of several right ones, or plants a bug."""

import pypto

F32, F16 = pypto.DT_FP32, pypto.DT_FP16
LOST = slice(9216, 10240)  # a tile in the middle of a long row


def wide(tensor):
    return tensor if tensor.dtype == F32 else pypto.cast(tensor, F32)


def narrow(tensor, dtype):
    return tensor if tensor.dtype == dtype else pypto.cast(tensor, dtype)


def through_float16(tensor):
    return wide(pypto.cast(tensor, F16))


def row_sum(tensor):
    return pypto.sum(tensor, -1, keepdim=True)


def row_max(tensor):
    return pypto.amax(tensor, -1, keepdim=True)


def as_row(weights):
    return wide(pypto.reshape(weights, [1, weights.shape[-1]]))


def sigmoid(x):
    return pypto.reciprocal(pypto.exp(x * -1.0) + 1.0)


def set_tiles(x):
    pypto.set_vec_tile_shapes(*([1, 4096] if x.shape[-1] > 4096 else [4, 1024]))
    pypto.set_cube_tile_shapes([64, 64], [64, 128], [64, 64])


def softmax(way):
    @pypto.jit
    def kernel(x, out):
        set_tiles(x)
        v, half = x if way == "half_steps" else wide(x), x.shape[1] // 2
        peak = row_max(v)
        if way == "max_starts_at_zero":
            peak = pypto.maximum(peak, 0.0)
        elif way == "max_of_first_tile":
            peak = row_max(v[:, :half])
        elif way == "mean_for_max":
            peak = row_sum(v) * (1 / x.shape[1])
        shifted = {"no_max": v, "clamps": pypto.minimum(v, 80.0)}.get(way, v - peak)
        powers = pypto.exp(shifted)
        total = narrow(row_sum(wide(powers)), powers.dtype)
        if way == "loses_a_tile":
            total = total - row_sum(powers[:, LOST])
        elif way == "repeats_a_tile":
            total = total + row_sum(powers[:, LOST])
        elif way == "loses_the_tail":
            total = row_sum(powers[:, : x.shape[1] - 8])
        elif way == "pads_with_zeros":
            total = total + pypto.exp(peak * -1.0) * 8.0
        if way == "log_sum_exp":
            out[:] = narrow(pypto.exp(shifted - pypto.log(total)), out.dtype)
        elif way == "library":
            out[:] = narrow(pypto.softmax(v, -1), out.dtype)
        else:
            out[:] = narrow(powers / total, out.dtype)

    return kernel


def normalised(v, way, epsilon):
    squares, length = through_float16(v * v) if way == "float16_squares" else v * v, v.shape[1]
    total = row_sum(squares)
    if way == "loses_a_tile":
        total = total - row_sum(squares[:, LOST])
    mean = total * (1 / (1024 if way == "padded_length" else length))
    if way == "subtracts_the_mean":
        centre = row_sum(v) * (1 / length)
        mean = mean - centre * centre
    if way == "epsilon_outside":
        return v / (pypto.sqrt(mean) + epsilon)
    mean = mean + {"no_epsilon": 0.0, "other_epsilon": 10 * epsilon}.get(way, epsilon)
    if way == "reciprocal":
        return v * pypto.reciprocal(pypto.sqrt(mean))
    return {"no_norm": v, "no_root": v / mean}.get(way, v / pypto.sqrt(mean))


def rms_norm(way):
    @pypto.jit
    def kernel(x, gamma, out):
        set_tiles(x)
        y = normalised(wide(x), way, 1e-6)
        if way == "rounds_before_gamma":
            y = wide(narrow(y, out.dtype))
        out[:] = narrow(y * as_row(gamma), out.dtype)

    return kernel


def layer_norm(way):
    @pypto.jit
    def kernel(x, gamma, beta, out):
        set_tiles(x)
        v, share = wide(x), 1 / x.shape[1]
        mean = row_sum(v) * share
        if way in ("one_pass", "uncentred_variance"):
            variance = row_sum(v * v) * share
            variance = variance - mean * mean if way == "one_pass" else variance
            y = (v - mean) / pypto.sqrt(variance + 1e-5)
        else:
            y = normalised(v if way == "no_mean" else v - mean, way, 1e-5)
        out[:] = narrow(y * as_row(gamma) + as_row(beta), out.dtype)

    return kernel


def add_rms_norm(way):
    @pypto.jit
    def kernel(x, residual, gamma, out, total):
        set_tiles(x)
        summed = wide(x) + wide(residual)
        total[:] = narrow(summed, total.dtype)
        if way == "rounds_the_sum":
            summed = wide(narrow(summed, total.dtype))
        out[:] = narrow(normalised(summed, way, 1e-6) * as_row(gamma), out.dtype)

    return kernel


def dynamic_quant(way):
    @pypto.jit
    def kernel(x, out, scale):
        set_tiles(x)
        v = wide(x)
        sizes = v if way == "no_abs" else pypto.abs(v)
        peak = row_max(sizes[:, x.shape[1] // 2 :] if way == "last_tile_only" else sizes)
        step = pypto.maximum(peak, {"coarse_guard": 0.1}.get(way, 1e-12)) * (1 / 127)
        if way == "adds_a_guard":
            step = peak * (1 / 127) + 1e-8
        mode = pypto.CastMode.CAST_TRUNC if way == "truncates" else pypto.CastMode.CAST_RINT
        whole = pypto.cast(pypto.cast(v / step, pypto.DT_INT32, mode), F16)
        out[:] = pypto.cast(whole, pypto.DT_INT8)
        scale[:] = pypto.reshape(step, list(scale.shape))

    return kernel


def reduce_max(way):
    @pypto.jit
    def kernel(x, out):
        set_tiles(x)
        v = wide(x)
        peak = row_max(v[:, x.shape[1] // 2 :] if way == "last_tile_only" else v)
        peak = pypto.maximum(peak, {"starts_at_zero": 0.0}.get(way, -3e38))
        out[:] = pypto.reshape(narrow(peak, out.dtype), list(out.shape))

    return kernel


_POINTWISE = {
    "relu": lambda x: pypto.relu(x),
    "relu_by_abs": lambda x: (x + pypto.abs(x)) * 0.5,
    "relu6": lambda x: pypto.minimum(pypto.relu(x), 6.0),
    "relu_in_float16": lambda x: pypto.relu(through_float16(x)),
    "sigmoid": sigmoid,
    "sigmoid_by_tanh": lambda x: pypto.tanh(x * 0.5) * 0.5 + 0.5,
    "sigmoid_overflows": lambda x: pypto.exp(x) / (pypto.exp(x) + 1.0),
    "silu": lambda x: x * sigmoid(x),
    "silu_clips_its_gate": lambda x: x * sigmoid(pypto.minimum(pypto.maximum(x, -30.0), 30.0)),
    "silu_clips_its_input": lambda x: pypto.minimum(x, 10.0) * sigmoid(x),
    "softplus": lambda x: pypto.relu(x) + pypto.log(pypto.exp(pypto.abs(x) * -1.0) + 1.0),
    "softplus_overflows": lambda x: pypto.log(pypto.exp(x) + 1.0),
    "soft_cap": lambda x: pypto.tanh(x * (1 / 30)) * 30.0,
    "soft_cap_by_sigmoid": lambda x: sigmoid(x * (1 / 15)) * 60.0 - 30.0,
    "no_cap": lambda x: x * 1.0,
    "hard_cap": lambda x: pypto.minimum(pypto.maximum(x, -30.0), 30.0),
}


def pointwise(way):
    @pypto.jit
    def kernel(x, out):
        set_tiles(x)
        out[:] = narrow(_POINTWISE[way](wide(x)), out.dtype)

    return kernel


def matmul(way):
    @pypto.jit
    def kernel(a, b, out):
        set_tiles(a)
        half = a.shape[1] // 2
        if way == "two_halves":
            sums = pypto.matmul(a[:, :half], b[:half, :], F32)
            sums = sums + pypto.matmul(a[:, half:], b[half:, :], F32)
        elif way == "loses_the_tail":
            sums = pypto.matmul(a[:, : 2 * half - 16], b[: 2 * half - 16, :], F32)
        elif way == "float16_operands":
            sums = pypto.matmul(*(pypto.cast(wide(t), F16) for t in (a, b)), F32)
        else:
            sums = pypto.matmul(a, b, F32)
        out[:] = narrow(through_float16(sums) if way == "float16_sums" else sums, out.dtype)

    return kernel


def attended(q, k, v, way):
    scores = pypto.matmul(q, k, q.dtype if way == "half_scores" else F32, b_trans=True)
    scores = wide(scores) * (1.0 if way == "no_scale" else q.shape[-1] ** -0.5)
    peak = row_max(scores)
    peak = pypto.maximum(peak, 0.0) if way == "max_starts_at_zero" else peak
    powers = pypto.exp(scores if way == "no_max" else scores - peak)
    total = row_sum(powers)
    if way == "counts_padding":
        total = total + pypto.exp(peak * -1.0) * 4.0
    if way == "divides_first":
        return pypto.matmul(narrow(powers / total, v.dtype), v, F32)
    return pypto.matmul(narrow(powers, v.dtype), v, F32) / total


def attention(way):
    @pypto.jit
    def kernel(q, k, v, out):
        set_tiles(q)
        rows = (pypto.reshape(t, list(t.shape[2:]), inplace=True) for t in (q, k, v))
        out[:] = pypto.reshape(narrow(attended(*rows, way), out.dtype), list(out.shape))

    return kernel


def attention_block(way):
    @pypto.jit
    def kernel(x, k, v, out):
        set_tiles(x)
        mixed = attended(x, k, v, way)
        out[:] = narrow(wide(x) + mixed * float(way != "no_attention"), out.dtype)

    return kernel


def feed_forward(way):
    @pypto.jit
    def kernel(x, up, bias, down, out):
        set_tiles(x)
        hidden = wide(pypto.matmul(x, up, x.dtype if way == "half_steps" else F32))
        hidden = hidden if way == "no_bias" else hidden + as_row(bias)
        slope = 1.702 if way == "gelu_for_silu" else 1.0
        hidden = pypto.relu(hidden) if way == "relu_for_silu" else hidden * sigmoid(hidden * slope)
        y = wide(
            pypto.matmul(narrow(hidden, x.dtype), down, x.dtype if way == "half_steps" else F32)
        )
        residual = {"no_residual": 0.0, "residual_twice": 2.0}.get(way, 1.0)
        out[:] = narrow(y + wide(x) * residual, out.dtype)

    return kernel


def optimiser_step(way):
    @pypto.jit
    def kernel(weights, momentum, variance, out):
        set_tiles(weights)
        spread = wide(variance) if way == "no_root" else pypto.sqrt(wide(variance))
        rate = {"no_update": 0.0, "ascends": -1e-3}.get(way, 1e-3)
        out[:] = narrow(wide(weights) - wide(momentum) / (spread + 1e-8) * rate, out.dtype)

    return kernel
