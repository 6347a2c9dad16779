"""Small CUDA jobs through the driver's API, which need no toolkit. Usage: cuda_work.py JOB"""

import ctypes
import subprocess
import sys
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p

PTX = b""".version 6.0
.target sm_50
.address_size 64
.visible .entry add_one(.param .u64 data)
{
  .reg .u32 %r<4>;
  .reg .u64 %rd<3>;
  ld.param.u64 %rd0, [data];
  mov.u32 %r0, %ctaid.x;
  mov.u32 %r1, %tid.x;
  mad.lo.u32 %r2, %r0, 256, %r1;
  mul.wide.u32 %rd1, %r2, 4;
  add.u64 %rd2, %rd0, %rd1;
  ld.u32 %r3, [%rd2];
  add.u32 %r3, %r3, 1;
  st.u32 [%rd2], %r3;
  ret;
}
"""
BYTES = 64 << 20
# Each fault is an event, and a GPU makes them faster than they are read. These fit the queue.
MANAGED_BYTES = 4 << 20
THREADS = 256
LAUNCHES = 20_000
ILLEGAL_ADDRESS = 700


class IpcHandle(ctypes.Structure):
    _fields_ = (("words", c_uint64 * 8),)


class Cuda:
    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.call("cuCtxCreate_v2", byref(c_void_p()), 0, 0)
        module, self.kernel = c_void_p(), c_void_p()
        self.call("cuModuleLoadData", byref(module), PTX)
        self.call("cuModuleGetFunction", byref(self.kernel), module, b"add_one")

    def call(self, name, *arguments):
        if error := getattr(self.library, name)(*arguments):
            sys.exit(f"{name} failed with CUDA error {error}")

    def allocate(self):
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(BYTES))
        self.call("cuMemsetD8_v2", address, 0, c_size_t(BYTES))
        return address

    def launch(self, address, blocks=1):
        arguments = (c_void_p * 1)(ctypes.addressof(address))
        self.call(
            "cuLaunchKernel", self.kernel, blocks, 1, 1, THREADS, 1, 1, 0, None, arguments, None
        )

    def first_word(self, address):
        word = ctypes.c_uint32()
        self.call("cuMemcpyDtoH_v2", byref(word), address, c_size_t(4))
        return word.value


def launches(cuda):
    """Prints the result, and the seconds for each launch."""
    address = cuda.allocate()
    started = time.perf_counter()
    for _ in range(LAUNCHES):
        cuda.launch(address)
    print(cuda.first_word(address), (time.perf_counter() - started) / LAUNCHES)


def managed(cuda):
    """Prints the result, and the seconds for a round trip."""
    address = c_uint64()
    cuda.call("cuMemAllocManaged", byref(address), c_size_t(MANAGED_BYTES), 1)
    time.sleep(1)  # for gpuwarden to set up its queue
    started = time.perf_counter()
    ctypes.memset(address.value, 0, MANAGED_BYTES)
    cuda.launch(address, MANAGED_BYTES // 4 // THREADS)
    cuda.call("cuCtxSynchronize")
    print(ctypes.string_at(address.value, MANAGED_BYTES)[0], time.perf_counter() - started)


def ipc(cuda):
    address, handle = cuda.allocate(), IpcHandle()
    cuda.call("cuCtxSynchronize")
    cuda.call("cuIpcGetMemHandle", byref(handle), address)
    subprocess.run([sys.executable, __file__, "ipc_peer"], input=bytes(handle), check=True)
    print(cuda.first_word(address))


def ipc_peer(cuda):
    address, handle = c_uint64(), IpcHandle.from_buffer_copy(sys.stdin.buffer.read())
    cuda.call("cuIpcOpenMemHandle_v2", byref(address), handle, 1)
    cuda.launch(address)
    cuda.call("cuCtxSynchronize")


def out_of_bounds(cuda):
    """An ordinary bug: it costs this process its context, and nobody else anything."""
    cuda.launch(c_uint64(cuda.allocate().value + (1 << 40)))
    print(cuda.library.cuCtxSynchronize())
    time.sleep(1)  # the Xid is logged a moment later


if __name__ == "__main__":
    globals()[sys.argv[1]](Cuda())
