import shutil
from pathlib import Path

import pytest
import trt_rs
from support import film


@pytest.fixture(scope="session")
def detector() -> trt_rs.Detector:
    return trt_rs.Detector(device="cpu")


@pytest.fixture(scope="session")
def clip(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if not shutil.which("ffmpeg"):
        pytest.skip("needs ffmpeg")
    return film(tmp_path_factory.mktemp("video") / "door.mp4", 6)
