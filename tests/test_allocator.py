import os
import platform
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or platform.libc_ver()[1] < "2.36", reason="needs glibc 2.36"
)

# Whether a freed block leaves the address space. It is never written to, so it takes no memory.
PROGRAM = """
import sys, numpy
from chs_jax.allocator import keep_freed_memory
keep_freed_memory(training=sys.argv[1] == "training")
pages = lambda: int(open("/proc/self/statm").read().split()[0])
block = numpy.empty(int(sys.argv[2]), numpy.uint8)
held = pages()
del block
print("kept" if pages() >= held else "returned")
"""


@pytest.mark.parametrize(
    ("job", "gigabytes", "share_of_memory", "fate"),
    [
        ("counting", 0.5, 0, "kept"),
        ("counting", 1.4, 0, "returned"),
        ("training", 0, 0.25, "kept"),
        ("training", 0, 0.5, "returned"),
    ],
)
def test_a_block_is_kept_only_where_two_would_fit(job, gigabytes, share_of_memory, fate):
    size = int(gigabytes * 1e9 + share_of_memory * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    result = subprocess.run([sys.executable, "-c", PROGRAM, job, str(size)], capture_output=True, text=True, check=True)
    assert result.stdout.strip() == fate
