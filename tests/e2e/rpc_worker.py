"""ggml's RPC server on its CPU device: rpc_worker.py LIBGGML HOST:PORT"""

import ctypes
import sys
from ctypes import c_char_p, c_size_t, c_void_p

ggml = ctypes.CDLL(sys.argv[1])
for function in (
    ggml.ggml_backend_dev_by_name,
    ggml.ggml_backend_reg_by_name,
    ggml.ggml_backend_reg_get_proc_address,
):
    function.restype = c_void_p
device, rpc = c_void_p(ggml.ggml_backend_dev_by_name(b"CPU")), c_void_p(ggml.ggml_backend_reg_by_name(b"RPC"))
start = ggml.ggml_backend_reg_get_proc_address(rpc, b"ggml_backend_rpc_start_server")
signature = ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_size_t, c_size_t, c_void_p)
signature(start)(sys.argv[2].encode(), None, 1, 1, ctypes.addressof(device))
