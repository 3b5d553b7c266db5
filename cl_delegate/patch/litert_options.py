"""The classes with which a LiteRT 2 program configures a model, if LiteRT is not installed."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any


class HardwareAccelerator(enum.IntFlag):
    CPU = 1
    GPU = 2
    NPU = 4


@dataclasses.dataclass
class CpuOptions:
    num_threads: int = 0
    kernel_mode: Any = None
    enable_ynnpack: bool = False
    xnnpack_flags: int | None = None
    xnnpack_weight_cache_path: str = ""


@dataclasses.dataclass
class GpuOptions:
    enforce_f32: bool = False
    constant_tensor_sharing: bool = False
    infinite_float_capping: bool = False
    benchmark_mode: bool = False
    allow_src_quantized_fc_conv_ops: bool = False
    hint_waiting_for_completion: bool = False


@dataclasses.dataclass
class Options:
    hardware_accelerators: HardwareAccelerator = HardwareAccelerator.CPU
    cpu_options: CpuOptions | None = None
    gpu_options: GpuOptions | None = None

    def __post_init__(self) -> None:
        self.cpu_options = self.cpu_options or CpuOptions()
        self.gpu_options = self.gpu_options or GpuOptions()

    @classmethod
    def create(cls) -> Options:
        return cls()


@dataclasses.dataclass(frozen=True)
class EnvironmentOptions:
    runtime_path: str | None = None
    compiler_plugin_path: str = ""
    dispatch_library_path: str = ""
    compiler_cache_dir: str = ""


@dataclasses.dataclass
class Environment:
    """Holds the paths of LiteRT's own libraries, none of which is loaded here."""

    options: Any

    @classmethod
    def create(cls, options: Any = None, **paths: Any) -> Environment:
        return cls(options or EnvironmentOptions(**paths))

    def close(self) -> None:
        pass

    def __enter__(self) -> Environment:
        return self

    def __exit__(self, *exception: object) -> None:
        pass
