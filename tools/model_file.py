"""A Laguna GGUF held in memory, to build or to alter before it is written."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as TensorType
from gguf import GGUFValueType as ValueType
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]  # rows first, as in PyTorch
    type: TensorType
    data: NDArray[np.uint8]  # repeated as often as the shape needs; empty for a hole in the file

    @classmethod
    def of(cls, values: NDArray[Any]) -> "Tensor":
        return cls(values.shape, TensorType.F32, values.astype(np.float32).reshape(-1).view(np.uint8))

    @property
    def size(self) -> int:
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[self.type]
        return int(np.prod(self.shape)) // block_values * block_bytes

    def stored(self) -> NDArray[np.uint8]:
        return np.resize(self.data, self.size)

    def values(self) -> NDArray[np.float32]:
        """As the gguf package decodes them."""
        decoded = gguf.quants.dequantize(self.stored().reshape(*self.shape[:-1], -1), self.type)
        return np.array(decoded, dtype=np.float32)


@dataclass
class ModelFile:
    """A key's value is a Python value, or a pair of one and its (element) type."""

    keys: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "ModelFile":
        reader = gguf.GGUFReader(path)
        model = cls(
            {key: item.contents() for key, item in reader.fields.items() if not key.startswith("GGUF.")}
        )
        for tensor in reader.tensors:
            shape = tuple(int(size) for size in reversed(tensor.shape))
            model.tensors[tensor.name] = Tensor(
                shape, tensor.tensor_type, tensor.data.reshape(-1).view(np.uint8)
            )
        return model

    def decoded(self) -> "ModelFile":
        """The same weights as F32, with NVFP4's scales multiplied in."""
        plain = ModelFile(self.keys)
        for name, tensor in self.tensors.items():
            scale = self.tensors.get(name.removesuffix(".weight") + ".scale")
            if not name.endswith("scale"):
                factors = scale.values().reshape(-1, 1, 1) if scale else np.float32(1)
                plain.tensors[name] = Tensor.of((tensor.values() * factors).reshape(tensor.shape))
        return plain

    def fused(self) -> "ModelFile":
        """Each expert's gate rows and then its up rows in one tensor, which takes the gate's scales."""
        joined = ModelFile(self.keys)
        for name, tensor in self.tensors.items():
            if name.endswith("ffn_gate_exps.weight"):
                experts, rows, cols = tensor.shape
                halves = (tensor, self.tensors[name.replace("gate", "up")])
                data = np.hstack([half.stored().reshape(experts, -1) for half in halves])
                kept = Tensor((experts, 2 * rows, cols), tensor.type, data.reshape(-1))
            else:
                kept = tensor
            if "ffn_up_exps" not in name:
                joined.tensors[name.replace("ffn_gate_exps", "ffn_gate_up_exps")] = kept
        return joined

    def write(self, path: Path) -> Path:
        writer = gguf.GGUFWriter(path, "laguna")
        writer.kv_data[0].clear()
        for key, given in self.keys.items():
            value, kind = given if isinstance(given, tuple) else (given, None)
            if isinstance(value, list):
                writer.add_key_value(key, value, ValueType.ARRAY, kind)
            else:
                usual = ValueType.UINT32 if type(value) is int else ValueType.get_type(value)
                writer.add_key_value(key, value, usual if kind is None else kind)
        for name, tensor in self.tensors.items():
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), tensor.size, tensor.type)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        with path.open("r+b") as file:
            end = file.seek(0, os.SEEK_END)
            for tensor in self.tensors.values():
                end = file.seek(-(-end // 32) * 32) + tensor.size
                if tensor.data.size:
                    file.write(tensor.stored().data)
            file.truncate(end)
        return path

    def write_split(self, stem: Path, tensor_counts: list[int]) -> list[Path]:
        """As gguf-split does: the metadata goes in the first shard only."""
        paths, tensors = [], iter(self.tensors.items())
        for index, count in enumerate(tensor_counts):
            keys = {
                "split.no": (index, ValueType.UINT16),
                "split.count": (len(tensor_counts), ValueType.UINT16),
                "split.tensors.count": (len(self.tensors), ValueType.INT32),
            }
            shard = ModelFile(keys if index else self.keys | keys, dict(next(tensors) for _ in range(count)))
            paths.append(shard.write(Path(f"{stem}-{index + 1:05}-of-{len(tensor_counts):05}.gguf")))
        return paths
