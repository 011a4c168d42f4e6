"""A defended model's folder: what ``save_pretrained`` adds to it, and how it is read back."""

import json
import sys
import traceback
import warnings
from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from torch import nn
from transformers.utils import cached_file

from . import defences as built_in
from .engine.backbones import Backbone, has_defence
from .engine.hooks import Defence
from .engine.plan import Plan
from .engine.switching import Wrapper

FILE, FORMAT = "dynattn.json", 1
_SAFE = {"use_safetensors": True, "trust_remote_code": False}
_ADAPTER = "adapter_config.json"
_HARDENED = "_dynattn_hardened"
_ELSEWHERE = {"subfolder", "revision", "token", "cache_dir"}
# Blank lines end a defended save's configuration. An undefended save over it drops them, and so shows itself.
_SEAL = "\n\n\n"


def savers(plan: Plan, backbones: list[Backbone], defences: tuple[Defence, ...]) -> list[Wrapper]:
    """For the model, and for each model within it that holds all its layers."""
    stacks = {backbone.module for backbone in backbones}
    models = [module for module in plan.model.modules() if hasattr(type(module), "save_pretrained")]
    whole = [model for model in models if stacks.issubset(model.modules())]
    wrappers = [Wrapper(model, partial(_save, model, plan, defences), "save_pretrained") for model in whole]
    return [*wrappers, Wrapper(plan.backbone.module, _warn_of_a_later_adapter, "state_dict")]


def _save(
    model: Any, plan: Plan, defences: tuple[Defence, ...], save: Any, save_directory: Any, *args: Any, **options: Any
) -> Any:
    if plan.backbone.defence is not plan or not options.get("is_main_process", True):
        return save(save_directory, *args, **options)
    if options.get("push_to_hub"):
        raise ValueError("push_to_hub=True would upload the model without its defence: call model.push_to_hub")
    kinds = [{"kind": _name(type(each)), "settings": _settings(each)} for each in defences]
    about = {"defences": kinds} | _about(model, plan.backbone.module)
    result = save(save_directory, *args, **options)
    _write(Path(save_directory), about, plan.tokenizer)
    warnings.warn("the defence is saved: dynattn_lite.load restores it, and from_pretrained will not", stacklevel=3)
    return result


def mark_hardened(model: Any, tokenizer: Any) -> None:
    """Its weights are its defence. From now on it saves a folder that `load` opens."""
    if _HARDENED not in vars(model):
        vars(model)[_HARDENED] = True
        Wrapper(model, partial(_save_hardened, model, tokenizer), "save_pretrained").install()


def _save_hardened(model: Any, tokenizer: Any, save: Any, save_directory: Any, *args: Any, **options: Any) -> Any:
    result = save(save_directory, *args, **options)
    if options.get("is_main_process", True) and not any(map(has_defence, model.modules())):
        _write(Path(save_directory), {"defences": [], "hardened": True} | _about(model, model), tokenizer)
    return result


def _about(model: Any, backbone: Any) -> dict[str, Any]:
    base = model.get_base_model() if hasattr(type(model), "get_base_model") else model
    stock = base if isinstance(base, transformers.PreTrainedModel) else backbone
    return {
        "model": type(base).__name__,
        "attention": stock.config._attn_implementation,
        "adapter": _adapters_folder(model),
        # An adapter's folder holds no configuration of its own.
        "labels": stock.config.id2label,
        "problem": getattr(stock.config, "problem_type", None),
        "padding": getattr(stock.config, "pad_token_id", None),
        "vocabulary": len(stock.get_input_embeddings().weight),
    }


def _write(folder: Path, about: dict[str, Any], tokenizer: Any) -> None:
    setting = {"format": FORMAT, **about, "tokenizer": tokenizer is not None}
    if tokenizer is not None:
        tokenizer.save_pretrained(folder)
    (folder / FILE).write_text(json.dumps(setting, indent=2), encoding="utf-8")
    for config in filter(Path.is_file, (folder / name for name in _configs(about["adapter"]))):
        config.write_text(config.read_text(encoding="utf-8").rstrip() + _SEAL, encoding="utf-8")


def _adapters_folder(model: Any) -> str | None:
    """Where the active adapter is saved, within the model's folder. None if whole weights are."""
    if not hasattr(type(model), "get_base_model"):
        return "" if getattr(model, "_hf_peft_config_loaded", False) else None
    if len(active := model.active_adapters) != 1:
        raise ValueError(f"load restores one adapter, and {active} are active: merge them, or set one")
    return "" if active[0] == "default" else f"{active[0]}/"


def _configs(adapter: str | None) -> set[str]:
    return {"config.json", _ADAPTER, (adapter or "") + _ADAPTER}


def _warn_of_a_later_adapter(state_dict: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """peft's wrapper did not exist when the model was defended, so its saving can only be noticed."""
    calls = [frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1))]
    if any(call.co_name == "save_pretrained" for call in calls) and _save.__code__ not in calls:
        warnings.warn(
            "this save leaves the defence out: defend the whole model, after adding any adapter", stacklevel=2
        )
    return state_dict(*args, **kwargs)


def _name(kind: type) -> str:
    ours = getattr(built_in, kind.__name__, None) is kind
    return kind.__name__ if ours else f"{kind.__module__}.{kind.__name__}"


def _settings(defence: Any) -> dict[str, Any] | None:
    """None if JSON would not bring the defence back. The weights are saved all the same, and `load` says so."""
    try:
        settings = json.loads(json.dumps(asdict(defence))) if is_dataclass(type(defence)) else None
        return settings if settings is not None and _build(type(defence), settings) == defence else None
    except (TypeError, ValueError):
        return None


def _build(kind: type[Defence], settings: dict[str, Any]) -> Defence:
    return kind(**{name: tuple(each) if isinstance(each, list) else each for name, each in settings.items()})


def stored_defences(folder: str | Path, *kinds: type[Defence]) -> tuple[Defence, ...]:
    """The defences saved in a folder or under a hub name, or ``()``. `kinds` are as in `load`.

    >>> with defend(model, DefensiveDropout(0.2), tokenizer=tokenizer):
    ...     model.save_pretrained("defended")
    >>> stored_defences("defended")
    (DefensiveDropout(rate=0.2, decoder=False),)
    """
    setting = _read(folder)
    return tuple(_defence(each["kind"], each["settings"], kinds) for each in setting["defences"]) if setting else ()


def _defence(name: str, settings: dict[str, Any] | None, kinds: tuple[type[Defence], ...]) -> Defence:
    module, _, short = name.rpartition(".")
    known = kinds if module else Defence.__subclasses__()
    kind = next((each for each in known if each.__name__ == short and (module or _name(each) == name)), None)
    if settings is None:
        raise ValueError(f"JSON could not hold the settings of {name}: use from_pretrained, and call defend again")
    if kind is None:
        remedy = (
            f"pass the class, as in load(folder, {short}), and test it with compare"
            if module
            else "upgrade dynattn-lite"
        )
        raise ValueError(f"the model was saved with {name}, and no code is loaded from a file: {remedy}")
    return _build(kind, settings)


def _read(folder: str | Path) -> dict[str, Any] | None:
    if not (file := _find(folder, FILE)):
        return None
    try:
        setting = json.loads(file.read_text(encoding="utf-8"))
        newer, named = setting["format"] > FORMAT, setting.get("defences")
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{file} is damaged: {error!r}") from error
    if newer:
        raise ValueError(f"{file} has format {setting['format']}, not {FORMAT}: upgrade dynattn-lite")
    if not named and setting.get("hardened"):
        return setting  # a later save over it has no defence to lose
    if not named:
        raise ValueError(f"{file} is damaged: it names no defence")
    for config in filter(None, (_find(folder, name) for name in _configs(setting.get("adapter")))):
        if not config.read_text(encoding="utf-8").endswith(_SEAL):
            raise ValueError(
                f"{config} was rewritten after the defence was saved, as an undefended save does. "
                f"Delete {FILE}, or defend the model and save it again"
            )
    return setting


def _find(folder: str | Path, name: str) -> Path | None:
    path = cached_file(str(folder), name, _raise_exceptions_for_missing_entries=False)
    return Path(path) if path else None


def load_undefended(folder: str | Path, options: dict[str, Any]) -> tuple[nn.Module, Any]:
    if refused := _ELSEWHERE & options.keys():  # the weights would come from one place, and the defence from another
        raise TypeError(f"load takes no {min(refused)}: give the very folder, as snapshot_download returns it")
    if not (setting := _read(folder)):
        raise ValueError(f"{folder} has no {FILE}, so it was not saved defended: use from_pretrained, and call defend")
    kind: Any = getattr(transformers, setting["model"], None)
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise ValueError(
            f"{setting['model']} is not a class of transformers: load the model yourself, "
            "and call defend(model, *stored_defences(folder), tokenizer=tokenizer)"
        )
    # Any other backend would be refused, and its name could fetch a kernel's code.
    backend = "sdpa" if setting["attention"] == "sdpa" else "eager"
    options = {"dtype": "auto", "attn_implementation": backend} | options | _SAFE
    if setting["adapter"] is not None:
        model = _load_adapter(kind, folder, setting, options)
    elif _find(folder, _ADAPTER):  # from_pretrained would put it on
        raise ValueError(f"{folder} also holds an earlier adapter: delete its {_ADAPTER}")
    else:
        model = kind.from_pretrained(folder, **options)
    if not setting["tokenizer"]:
        return model.eval(), None
    return model.eval(), transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def _load_adapter(kind: Any, folder: str | Path, setting: dict[str, Any], options: dict[str, Any]) -> Any:
    import peft

    config, weights = (_find(folder, setting["adapter"] + name) for name in (_ADAPTER, "adapter_model.safetensors"))
    if not config or not weights:
        raise ValueError(f"{folder} has no adapter_model.safetensors, and pickled weights are never loaded")
    if not (name := json.loads(config.read_text(encoding="utf-8")).get("base_model_name_or_path")):
        raise ValueError(f"the adapter does not name its base model: set base_model_name_or_path in {config}")
    labels = {int(index): label for index, label in setting["labels"].items()}
    head = {"id2label": labels, "label2id": {label: index for index, label in labels.items()}}
    base = kind.from_pretrained(name, ignore_mismatched_sizes=True, **head | options)
    base.config.pad_token_id, base.config.problem_type = setting["padding"], setting["problem"]
    if setting["vocabulary"] != len(base.get_input_embeddings().weight):
        base.resize_token_embeddings(setting["vocabulary"], mean_resizing=False)
    adapter = peft.PeftConfig.from_pretrained(str(config.parent))
    if adapter.task_type in ("SEQ_CLS", "TOKEN_CLS") and not adapter.is_prompt_learning and not adapter.modules_to_save:
        adapter.task_type = None  # transformers' own add_adapter saves no head, and peft would look for one
    return peft.PeftModel.from_pretrained(base, str(config.parent), config=adapter)
