import pytest

from benchmarks.roofline import LAUNCH_SECONDS, kernels

PROGRAM = """HloModule example

%product (a: bf16[512,4096], b: bf16[4096,2048]) -> bf16[512,2048] {
  %a = bf16[512,4096]{1,0} parameter(0)
  %b = bf16[4096,2048]{1,0} parameter(1)
  ROOT %dot = bf16[512,2048]{1,0} dot(%a, %b), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}

%body (n: f32[4]) -> f32[4] {
  %n = f32[4]{0} parameter(0)
  ROOT %twice = f32[4]{0} add(%n, %n)
}

ENTRY %main (x: bf16[512,4096], y: bf16[4096,2048]) -> f32[4] {
  %x = bf16[512,4096]{1,0} parameter(0)
  %y = bf16[4096,2048]{1,0} parameter(1)
  %fused = bf16[512,2048]{1,0} fusion(%x, %y), kind=kCustom, calls=%product
  %maps = bf16[1,8,8,3]{3,2,1,0} parameter(2)
  %kernel = bf16[16,3,3,3]{3,2,1,0} parameter(3)
  %conv = bf16[1,8,8,16]{3,2,1,0} convolution(%maps, %kernel), window={size=3x3}, dim_labels=b01f_o01i->b01f
  %start = f32[4]{0} constant({1, 2, 3, 4})
  ROOT %loop = f32[4]{0} while(%start), body=%body, backend_config={"known_trip_count":{"n":"3"}}
}
"""


def test_arithmetic_and_traffic_of_a_program_worked_out_by_hand():
    product, convolution, *loop = kernels(PROGRAM)
    assert (product.flops, product.bytes_moved) == (2 * 512 * 4096 * 2048, 2 * (512 * 4096 + 4096 * 2048 + 512 * 2048))
    assert product.seconds == pytest.approx(10.9e-6, rel=0.01)
    assert convolution.flops == 2 * 8 * 8 * 16 * 27
    assert [(kernel.flops, kernel.bytes_moved, kernel.seconds) for kernel in loop] == [(0, 48, LAUNCH_SECONDS)] * 3
