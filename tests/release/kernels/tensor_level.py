import pypto


@pypto.frontend.jit
def softmax(x: pypto.Tensor([]), out: pypto.Tensor([])):
    pypto.set_vec_tile_shapes(2, 1000)
    exponentials = pypto.exp(x - pypto.amax(x, dim=-1, keepdim=True))
    out[:] = exponentials / pypto.sum(exponentials, dim=-1, keepdim=True)


def make_add(tile, twice=False, scale=1):
    @pypto.frontend.jit
    def add(a: pypto.Tensor([]), b: pypto.Tensor([]), out: pypto.Tensor([])):
        pypto.set_vec_tile_shapes(*tile)
        out[:] = ((a + b) * 0.5 * 2.0 if twice else a + b) * scale

    return add


SQUARES = ((32, 32), (32, 64), (32, 32))


@pypto.frontend.jit
def layer(
    x: pypto.Tensor([]), w: pypto.Tensor([]), out: pypto.Tensor([]), slope=0.1, cube=SQUARES
):  # fmt: skip
    pypto.set_cube_tile_shapes(*cube)
    product = pypto.matmul(x, w, pypto.DT_FP16)
    pypto.set_vec_tile_shapes(4, 128)  # the job names this line
    out[:] = pypto.maximum(product, product * slope)
