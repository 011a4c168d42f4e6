"""What a chapter's set-up cell does on Colab, once it has cloned the repository or unpacked the archive.

The cell runs this file by its path. Importing the package would load Colab's transformers 5, which
TextAttack cannot use and which could then be replaced only by a restart. So this file needs nothing
but the standard library until it has installed the package.
"""

import importlib
import importlib.util
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

DRIVE = Path("/content/drive")
_BUILT_FOR_THE_GPU = ("torch", "torchvision", "torchaudio")


def set_up(source: str, keep_on_drive: bool = False, drive: Path = DRIVE) -> None:
    """Install the project in `source`, records included, and say where the chapter will compute and save."""
    if keep_on_drive:  # first, because it waits for the reader's consent
        _work_on_drive(drive)
    if importlib.util.find_spec("dynattn_lite") is None:
        _install(source)
    os.environ.setdefault("USE_TF", "0")  # transformers 4 would load Colab's TensorFlow for nothing
    from dynattn_lite.lab.support import hardware

    gpu = hardware.device().type != "cpu"
    device = hardware.device_name() if gpu else "the CPU (for a GPU: Runtime > Change runtime type)"
    lasting = "" if keep_on_drive else ", which is lost with the runtime"
    print(f"Ready, on {device}. New results go under {Path.cwd() / 'runs'}{lasting}.")


def _work_on_drive(drive: Path) -> None:
    importlib.import_module("google.colab.drive").mount(str(drive))
    folder = drive / "MyDrive" / "dynattn-lite"
    folder.mkdir(exist_ok=True)
    os.chdir(folder)
    # Records resume only with the weights that made them.
    os.environ["DYNATTN_CACHE_DIR"] = str(folder / "cache")


def _install(source: str) -> None:
    if "transformers" in sys.modules and not metadata.version("transformers").startswith("4."):
        raise RuntimeError("attacks need transformers 4, and another is loaded: restart, and run this cell first")
    print("Installing dynattn-lite, which takes a few minutes.", flush=True)
    with TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text("\n".join(_versions_to_keep()))
        command = [sys.executable, "-m", "pip", "install", "--quiet", "-c", str(constraints), f"{source}[attack]"]
        # Colab shows nothing that a child process prints.
        pip = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if pip.returncode:
        raise RuntimeError(f"pip could not install dynattn-lite beside this runtime's packages:\n{pip.stdout[-3000:]}")
    importlib.invalidate_caches()


def _versions_to_keep() -> list[str]:
    """Torch, and whatever is loaded already: replacing a loaded package is what forces a restart."""
    owners = metadata.packages_distributions()
    names = {name for module in (*sys.modules, *_BUILT_FOR_THE_GPU) for name in owners.get(module, ())}
    return sorted(f"{name}=={metadata.version(name)}" for name in names if name)
