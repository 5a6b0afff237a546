"""Bundles the programs in the directory SANDLOT_WHEEL_BIN. Without that variable the wheel is pure."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# By GOOS/GOARCH. The programs for Linux are static, so they suit any C library.
TAGS = {
    "linux/amd64": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "linux/arm64": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "darwin/amd64": "macosx_12_0_x86_64",
    "darwin/arm64": "macosx_12_0_arm64",
}
PROGRAMS = {
    "linux": ("sandlot", "sandlot-guest"),
    "darwin": ("sandlot", "linux/sandlot", "linux/sandlot-guest"),  # the last two for `sandlot up`
}


class BundlePrograms(BuildHookInterface):  # type: ignore[type-arg]  # its parameters differ between releases
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if os.path.exists(license_path := os.path.join(os.path.dirname(self.root), "LICENSE")):
            build_data["extra_metadata"][license_path] = "LICENSE"
        if not (directory := os.environ.get("SANDLOT_WHEEL_BIN")):
            return
        if (platform := os.environ.get("SANDLOT_WHEEL_PLATFORM", "")) not in TAGS:
            raise ValueError(f"SANDLOT_WHEEL_PLATFORM must be one of {', '.join(TAGS)}")
        for name in PROGRAMS[platform.partition("/")[0]]:
            build_data["force_include"][os.path.join(directory, name)] = f"sandlot/bin/{name}"
        # A pure wheel has no command, which would hide the real one on PATH.
        build_data["shared_scripts"][os.path.join(self.root, "launcher.py")] = "sandlot"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{TAGS[platform]}"
