"""What a victim is: a published model and, optionally, how it is trained."""

from dataclasses import dataclass
from pathlib import Path

from ..data import Data, FileData
from ..data.lexicons import LEXICONS
from ..data.training_texts import TrainingTexts
from ..serving.versions import content_of
from ..support.keys import Identified, stored_name
from ..support.validation import check_count, check_name
from .backdoors import POR, BadNets
from .classifiers import labels_of
from .hardening import AdversarialTraining, Bottleneck, Hardening, copies_of

TUNINGS = ("fine", "lora", "prefix", "prompt", "head")


@dataclass(frozen=True)
class Victim(Identified):
    """A model to attack. It is loaded or trained on first use, and then cached.

    Args:
        model: A name on the Hugging Face hub, or a folder, with safetensors weights. A folder counts by its content.
        data: The corpus whose training split makes it a classifier. Default: use the model as published.
        tuning: What is trained: ``fine`` (everything), ``lora``, ``prefix``, ``prompt``, or ``head`` alone.
        epochs: Passes over the training texts.
        learning_rate: AdamW's peak rate.
        train_texts: Train on the first so many texts. Default: all.
        virtual_tokens: The length of a prefix or a prompt.
        seed: Seeds the new weights, the order of the texts and dropout.
        task: For an encoder-decoder or a language model, the words put before each text, such as ``"summarize: "``.
        backdoor: A ``BadNets`` or a ``POR`` from ``victims.backdoors``, to plant during training.
        hardening: ``Sparring``, ``Practice``, ``FreeLB``, ``AdversarialTraining`` or ``Bottleneck``, from
            ``victims.hardening``.

    >>> victim = Victim("sentence-transformers/all-MiniLM-L6-v2", Data("amazon"), tuning="prefix")
    >>> victim.name
    'all-minilm-l6-v2-amazon-prefix'
    """

    model: str
    data: Data | None = None
    tuning: str = "fine"
    epochs: int = 2
    learning_rate: float = 5e-5
    train_texts: int | None = None
    virtual_tokens: int = 8
    seed: int = 0
    task: str | None = None
    backdoor: BadNets | POR | None = None
    hardening: Hardening | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", str(self.model))
        check_name("tuning", self.tuning, TUNINGS)
        check_count("epochs", self.epochs)
        check_count("virtual_tokens", self.virtual_tokens)
        check_count("seed", self.seed, least=0)
        if self.train_texts is not None:
            check_count("train_texts", self.train_texts)
        if self.backdoor is not None:
            self._check_backdoor()
        if self.hardening is not None:
            self._check_hardening()
        if self.data is None:
            if self.tuning != "fine":
                raise ValueError(f"tuning={self.tuning!r} needs data to train on")
            return
        if self.task is not None or not self.data.classes:
            raise ValueError("only classifiers are trained: give a labelled corpus and no task, or no corpus")
        object.__setattr__(self, "data", self.data.part("train"))

    def _check_backdoor(self) -> None:
        if not isinstance(self.backdoor, BadNets | POR):
            raise TypeError(f"backdoor must be a BadNets or a POR, not {self.backdoor!r}")
        if self.data is None:
            raise ValueError("a backdoor is planted during training, so it needs data to train on")
        if isinstance(self.backdoor, POR) and self.tuning in ("prefix", "prompt"):
            # Those victims are saved beside the published encoder, which would drop the backdoor unnoticed.
            raise ValueError(f"POR needs fine or head tuning, not {self.tuning} tuning")

    def _check_hardening(self) -> None:
        if not isinstance(self.hardening, Hardening):
            raise TypeError(f"hardening must be an AdversarialTraining or another kind, not {self.hardening!r}")
        if self.data is None:
            raise ValueError("hardening happens during training, so it needs data to train on")
        if isinstance(self.hardening, Bottleneck) and self.tuning != "fine":
            raise ValueError(f"a bottleneck needs fine tuning, not {self.tuning} tuning")
        if isinstance(self.hardening, AdversarialTraining) and self.epochs < 2:
            raise ValueError("adversarial training starts after one clean epoch, so it needs 2 epochs or more")

    @property
    def lexicon(self) -> str | None:
        """The word list that training reads, if it is one of ours."""
        if copies_of(self.hardening):
            return "wordnet"
        if isinstance(self.hardening, AdversarialTraining) and self.hardening.recipe.lexicon in LEXICONS:
            return self.hardening.recipe.lexicon
        return None

    @property
    def corpora(self) -> tuple[Data, ...]:
        """Everything that training reads."""
        general = (self.backdoor.corpus,) if isinstance(self.backdoor, POR) else ()
        return (self.data, *general) if self.data else ()

    def reading(self, data: Data) -> Data:
        """The texts as this victim is to meet them: a file's labels are matched to its classes."""
        if isinstance(self.data, FileData) and data.classes and not isinstance(data, FileData):
            self.data.check_agrees(data)
        if not isinstance(data, FileData) or self.task is not None:
            return data
        return data.read_by(self.data.classes if self.data else labels_of(self.model), self.data)

    def training_texts(self) -> TrainingTexts | None:
        """None for a model that is used as published."""
        return TrainingTexts(self.data, self.train_texts) if self.data else None

    @property
    def is_folder(self) -> bool:
        return Path(self.model).is_dir()

    def stand_ins(self) -> dict[str, str]:
        return {"model": f"folder {content_of(self.model)}"} if self.is_folder else {}

    @property
    def name(self) -> str:
        parts = [Path(self.model).name.lower()]
        if self.data:
            parts += [self.data.name, self.tuning]
        parts += [stored_name(type(each)).lower() for each in (self.backdoor, self.hardening) if each]
        return "-".join(parts)
