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
# Colab's `requests` loads an older chardet than the lab needs. It is plain Python, and nothing passes its objects on,
# so `requests` can go on with the old modules while the lab imports the new ones.
_REPLACED_WHILE_LOADED = "chardet"


def set_up(source: str, keep_on_drive: bool = False, drive: Path = DRIVE) -> None:
    """Install the project in `source`, records included, and say where the chapter will compute and save."""
    if keep_on_drive:  # first, because it waits for the reader's consent
        _work_on_drive(drive)
    if importlib.util.find_spec("dynattn_lite") is None:
        _install(source)
    os.environ.setdefault("USE_TF", "0")  # transformers 4 would load Colab's TensorFlow for nothing
    from dynattn_lite.lab.support import hardware

    device = hardware.device_name()
    if hardware.device().type == "cpu":
        device = "the CPU (for a GPU: Runtime > Change runtime type)"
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
        command = [sys.executable, "-m", "pip", "install", "-c", str(constraints), f"{source}[attack]"]
        # Colab shows nothing that a child process prints.
        pip = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if pip.returncode:
        raise RuntimeError(
            "pip could not install dynattn-lite. If it names a constraint below, that package is already loaded: "
            f"restart the session, and run this cell first.\n{_from_first_error(pip.stdout)}"
        )
    for module in list(sys.modules):
        if module.partition(".")[0] == _REPLACED_WHILE_LOADED:
            del sys.modules[module]
    importlib.invalidate_caches()
    # Colab's `requests` works with the new chardet, but would warn of its version in every new process.
    filters = os.environ.get("PYTHONWARNINGS", "")
    os.environ["PYTHONWARNINGS"] = f"{filters},ignore:urllib3 (::requests".lstrip(",")


def _from_first_error(output: str) -> str:
    """pip explains a conflict after its first line of error, below hundreds of lines of progress."""
    start = max(0, output.find("ERROR:"))
    return output[start:][-5000:]


def _versions_to_keep() -> list[str]:
    """Torch, and whatever is loaded already: replacing a loaded package is what forces a restart."""
    owners = metadata.packages_distributions()
    pins = set()
    for module in (*sys.modules, *_BUILT_FOR_THE_GPU):
        for name in owners.get(module, ()):
            if name and name != _REPLACED_WHILE_LOADED:
                pins.add(f"{name}=={metadata.version(name)}")
    return sorted(pins)
