"""The three scales of the book. A profile sets sizes, models and data, and no behaviour."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...defences import DynamicAttention
from ..attacks import Recipe
from ..data import Data, DataError
from ..support.validation import check_count, check_name
from ..variants import HideRare
from ..victims import Victim
from ..victims.classifiers import check_fits, fits, is_classifier, labels_of
from ..victims.hardening import A2T, NARROW, RECOMMENDED, WIDE, AdversarialTraining, Bottleneck, Practice

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_L12 = "sentence-transformers/all-MiniLM-L12-v2"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DISTILGPT2 = "distilbert/distilgpt2"
BERT_BASE = "google-bert/bert-base-cased"
BERT_LARGE = "google-bert/bert-large-cased"
GPT2 = "openai-community/gpt2"

# The paper's own models. All but the prompt have adapters in data/weights. LoRA stands in for full fine-tuning.
_SHORT_REVIEWS = Data("amazon", max_words=60)
SHIPPED = {
    "bert-large": Victim(BERT_LARGE, _SHORT_REVIEWS, "lora", epochs=1, learning_rate=4e-4),
    "bert-large-prefix": Victim(BERT_LARGE, _SHORT_REVIEWS, "prefix", epochs=2, learning_rate=1e-2),
    "bert-large-prompt": Victim(BERT_LARGE, _SHORT_REVIEWS, "prompt", epochs=2, learning_rate=1e-2),
    "gpt2": Victim(GPT2, _SHORT_REVIEWS, "lora", epochs=2, learning_rate=1e-3),
}

# Epochs and learning rate, checked on validation texts but not searched for.
_RECIPES = {"fine": (2, 1e-4), "prefix": (3, 2e-2), "prompt": (3, 1e-2), "head": (3, 1e-2)}
_LARGER_MODELS = (1, 3e-5)
_GPT = (1, 1e-4)
_CLEAN_PER_ATTACKED = 4
_LEAST_VALIDATION = 5  # a fifth of them is attacked
_LEAST_TEST = 16
# What T5 reads before each text, and the corpus of those texts.
TASKS = {
    "french": ("translate English to French: ", "ted"),
    "german": ("translate English to German: ", "ted"),
    "summary": ("summarize: ", "headlines"),
}


class SweepSize(NamedTuple):
    """Every pair of `bounds` is a range of m, and is tried with every β."""

    texts: int = 1000
    bounds: tuple[float, ...] = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
    betas: tuple[float, ...] = (0, 0.2, 0.4, 0.6, 0.8)


class NoiseSize(NamedTuple):
    texts: int = 200
    copies: int = 500
    strengths: int = 14


class HarderSize(NamedTuple):
    """The chapters beyond the paper attack `texts`, measure accuracy on `clean`, and average each of `draws`."""

    texts: int = 1000
    clean: int = 1000
    draws: tuple[int, ...] = (1, 4, 16)
    settings: int | None = None  # try only the first so many of each defence


@dataclass(frozen=True)
class Profile:
    """The sizes, models and data of one scale of the book.

    Attributes:
        encoder: The BERT of the wide grids.
        headline: A larger BERT, which the tuning ``larger`` names.
        decoder: The GPT-2.
        generator: The T5.
        attacked: How many texts an attack is given, for each corpus, and for any kind of victim that has its own.
        clean: How many texts measure clean accuracy.
        validation: How many validation texts choose a setting.
        runs: How many draws measure stability.
        other_depth: A BERT like the encoder, with another number of layers.
        sweep: The size of the search over m and β.
        noise: The size of the robustness analysis.
        adversarial_share: The share of training texts that adversarial training attacks in each epoch.
        harder: The size of the tests against better attackers.
        amazon_tunings: The victims that are compared on Amazon.
        unqueried: Pairs of a victim and a defence that this comparison spares the query attack.
        freelb_steps: FreeLB's passes over each batch, in training a bottleneck.
        generator_words: The longest text that the T5 is given, if it is to be shorter than the classifiers'.
        largest: The paper's own BERT.
        shipped: Those of the paper's own models that lead the chapters. A re-run leaves them out unless it names them.
        families: The classifiers that the default setting is tried on.
        chat: The language model.
        full_corpora: Read whole corpora from the hub, and not the book's samples.
        files: The test texts of each file that `with_file` added.

    >>> book = Profile.named("book")
    >>> victim, texts, n = book.victim("amazon"), book.data("amazon"), book.texts("amazon")
    """

    name: str
    encoder: str
    headline: str
    decoder: str
    generator: str
    attacked: Mapping[str, int]
    clean: int
    validation: int
    runs: int
    max_words: int | None = None
    train_texts: int | None = None
    corpus: str | None = None  # stands in for every other
    lexicon: str | None = None
    other_depth: str = BERT_BASE
    sweep: SweepSize = SweepSize()  # noqa: RUF009  (a tuple)
    noise: NoiseSize = NoiseSize()  # noqa: RUF009
    adversarial_share: float = 1
    harder: HarderSize = HarderSize()  # noqa: RUF009
    amazon_tunings: tuple[str, ...] = ("fine", "prefix", "prompt", "gpt")
    unqueried: tuple[tuple[str, str], ...] = ()
    freelb_steps: int = Bottleneck.steps
    generator_words: int | None = None
    largest: str = BERT_LARGE
    shipped: tuple[str, ...] = ()
    families: tuple[str, ...] = (MINILM, SST2, "distilbert/distilroberta-base", "albert/albert-base-v2", DISTILGPT2)
    chat: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    full_corpora: bool = False
    files: Mapping[str, Data] = field(default_factory=dict)

    @staticmethod
    def named(name: str) -> Profile:
        """``smoke``, ``book`` or ``paper``."""
        check_name("profile", name, PROFILES)
        return PROFILES[name]

    def sized(self, n: int) -> Profile:
        """The profile for a run of `n` attacked texts. Its other texts are at most four times as many.

        Training keeps its size.
        """
        check_count("n", n)
        most = _CLEAN_PER_ATTACKED * n
        return replace(
            self,
            clean=min(self.clean, most),
            validation=min(self.validation, max(most, _LEAST_VALIDATION)),
            attacked={name: min(texts, n) for name, texts in self.attacked.items()},
            harder=self.harder._replace(texts=min(self.harder.texts, n), clean=min(self.harder.clean, most)),
        )

    def with_file(self, path: str, model: str | None = None, trains: bool = False) -> Profile:
        """The profile for a run on a file of your own, which `data` then knows by its path. No size outgrows it.

        A `model` that comes trained is tested on all but the validation texts, unless the run `trains` on the file.
        """
        classes = None
        if self.comes_trained(model):
            classes = labels_of(str(model))
        whole = Data.from_file(path, classes, max_words=self.max_words)
        choosing = whole.part("validation").count()
        if classes and not trains:
            test = whole
            most = whole.count() - choosing  # the validation texts come last
        else:
            test = whole.part("test")
            most = test.count()
        if choosing < _LEAST_VALIDATION or most < _LEAST_TEST:
            raise DataError(
                f"{whole.title} has {whole.count()} distinct texts, too few to split: a chapter needs about 100"
            )
        return replace(
            self,
            files={**self.files, path: test},
            attacked={name: min(texts, most) for name, texts in self.attacked.items()},
            clean=min(self.clean, most),
            validation=min(self.validation, choosing),
            sweep=self.sweep._replace(texts=min(self.sweep.texts, choosing)),
            noise=self.noise._replace(texts=min(self.noise.texts, most)),
            harder=self.harder._replace(
                texts=min(self.harder.texts, choosing, most), clean=min(self.harder.clean, most)
            ),
        )

    def data(self, name: str, split: str = "test") -> Data:
        """A corpus at this scale."""
        if name in self.files:
            if split == "test":
                return self.files[name]
            return self.files[name].part(split)
        Data(name)  # a misspelt name must fail at every scale
        return Data(self.corpus or name, split, self.max_words, self.full_corpora)

    def texts(self, name: str, kind: str = "fine") -> int:
        """How many of a corpus's texts to attack, on a kind of victim."""
        if name == "amazon" and kind in self.attacked:
            return self.attacked[kind]
        return self.attacked.get(name, self.attacked["amazon"])

    def kinds(self, data: str, model: str | None = None, setting: Iterable[float | None] = ()) -> tuple[str, ...]:
        """The victims to compare unless others are named. `setting` is as for `paper_setting`.

        The paper has several on Amazon alone. A model of your own may not take a prefix, and a bound
        of your own on m may not fit a prompt's other bound.
        """
        if data == "amazon" and not model and all(each is None for each in setting):
            return self.amazon_tunings
        return ("fine",)

    def spared(self, kind: str, lead: str) -> dict[str, tuple[str, ...]]:
        """For `compare`'s `queried`: the defences of a victim that meet fewer query attacks or none, to save time.

        The comparison's first victim, `lead`, is spared none, unless it is among the `shipped` ones.
        """
        if kind in self.shipped:
            return {"tuned": (), "dropout": ("textfooler",), "fusion": ("textfooler",)}
        spared: dict[str, tuple[str, ...]] = {}
        if kind == lead:
            return spared
        if kind not in ("fine", "larger"):
            spared["tuned"] = ()
        for victim, defence in self.unqueried:
            if victim == kind:
                spared[defence] = ()
        return spared

    def victim(self, data: str, tuning: str = "fine", model: str | None = None, seed: int = 0) -> Victim:
        """A classifier for a corpus: `model` as it is, if it is a classifier already, and otherwise `trained`."""
        if tuning in ("fine", "gpt", "larger") and self.comes_trained(model):
            check_fits(str(model), self.data(data))
            return Victim(str(model))
        return self.trained(data, tuning, model, seed)

    def suited(self, model: str | None, corpora: list[str]) -> list[str]:
        """Those of the corpora that `model` can be tested on. If there is none, `victim` will say why."""
        trained = self.comes_trained(model)
        return [name for name in corpora if not trained or fits(str(model), self.data(name))] or corpora

    def comes_trained(self, model: str | None) -> bool:
        ours = (self.encoder, self.headline, self.decoder, self.other_depth, self.largest)
        return bool(model) and model not in ours and is_classifier(str(model))

    def trained(self, data: str, tuning: str = "fine", model: str | None = None, seed: int = 0) -> Victim:
        """A classifier trained on a corpus.

        `tuning` may also name another fine-tuned model: ``gpt`` for the decoder, or ``larger`` for the headline BERT.
        Or it names one of the paper's own models, such as ``bert-large``. With the book's Amazon reviews and seed 0,
        ``bert-large``, ``bert-large-prefix`` and ``gpt2`` are shipped, and need no training.
        """
        check_name("tuning", tuning, (*_RECIPES, "gpt", "larger", *SHIPPED))
        if tuning in SHIPPED:
            if model:
                raise ValueError(f"{tuning} is a model of its own: leave out either it or {model}")
            return replace(SHIPPED[tuning], data=self.data(data), train_texts=self.train_texts, seed=seed)
        if tuning == "larger":
            victim = self.trained(data, "fine", model or self.headline, seed)
            if victim.model == self.encoder:
                return victim
            return replace(victim, epochs=2)

        if tuning == "gpt":
            model, tuning = model or self.decoder, "fine"
            epochs, rate = _GPT
        else:
            model = model or self.encoder
            epochs, rate = _RECIPES[tuning]
            if tuning == "fine" and model != MINILM:
                epochs, rate = _LARGER_MODELS
        if self.corpus:  # a smoke run's fine-tuned victim must be confident enough to attack
            epochs = 3 if tuning == "fine" and model == MINILM else 1
        elif tuning == "fine" and data in ("twitter", "enron"):  # easy, and over twice Amazon's size
            epochs = 1
        return Victim(model, self.data(data), tuning, epochs, rate, self.train_texts, seed=seed)

    def hardened(self, victim: Victim, method: str) -> Victim:
        """The victim, trained with ``AT`` (A2T's adversarial texts) or with ``IB`` (a bottleneck and FreeLB).

        ``AT`` needs two epochs. A victim of one gets a second, so give its baseline two before comparing them.
        """
        check_name("trained defence", method, ("AT", "IB"))
        if method == "IB":
            return replace(victim, hardening=Bottleneck(steps=self.freelb_steps))
        adversary = AdversarialTraining(replace(A2T, lexicon=self.lexicon), self.adversarial_share)
        return replace(victim, hardening=adversary, epochs=max(victim.epochs, 2))

    def sparred(self, victim: Victim) -> Victim:
        """The victim, trained as `harden` would. A smoke run's, or one that is not fine-tuned, keeps its own pace."""
        if not self.corpus and victim.tuning == "fine":
            epochs, rate = NARROW if victim.model in (MINILM, MINILM_L12) else WIDE
            victim = replace(victim, epochs=epochs, learning_rate=rate)
        return replace(victim, hardening=RECOMMENDED)

    def practised(self, victim: Victim, defence: DynamicAttention | HideRare) -> Victim:
        """The victim, with a defence on in the last of at least two epochs."""
        return replace(victim, hardening=Practice(defence), epochs=max(victim.epochs, 2))

    def generation(self, task: str, model: str | None = None) -> tuple[Victim, Data]:
        """The T5 for ``french``, ``german`` or ``summary``, and its test texts."""
        check_name("task", task, TASKS)
        words, corpus = TASKS[task]
        texts = replace(self.data(corpus), max_words=self.generator_words or self.max_words)
        return Victim(model or self.generator, task=words), texts

    def recipe(self, name: str) -> Recipe:
        """An attack with the word lists of this scale."""
        return Recipe(name, self.lexicon)


PROFILES = {
    "smoke": Profile(
        "smoke",
        MINILM,
        MINILM,
        DISTILGPT2,
        "google-t5/t5-small",
        {"amazon": 4, "ted": 2},
        clean=20,
        validation=15,
        runs=10,
        max_words=14,
        train_texts=320,
        corpus="sample",
        lexicon="wordnet",
        other_depth=MINILM,
        sweep=SweepSize(6, (0.1, 0.2, 0.4), (0, 0.4)),
        noise=NoiseSize(4, 4, 2),
        adversarial_share=0.02,
        harder=HarderSize(2, 8, (1, 2), settings=1),
        amazon_tunings=("fine", "prefix"),
        unqueried=(("prefix", "fusion"),),
        freelb_steps=1,
        generator_words=10,
        largest=MINILM,
        families=(MINILM,),
        chat=DISTILGPT2,
    ),
    "book": Profile(
        "book",
        MINILM,
        BERT_BASE,
        DISTILGPT2,
        "google-t5/t5-small",
        {"amazon": 125, "twitter": 120, "enron": 60, "yelp": 100, "ted": 50, "bert-large": 250},
        clean=500,
        validation=390,
        runs=100,
        max_words=60,
        other_depth=MINILM_L12,
        sweep=SweepSize(200, (0, 0.1, 0.2, 0.4, 0.7)),
        noise=NoiseSize(100, 50, 7),
        adversarial_share=0.5,
        harder=HarderSize(200, 800),
        amazon_tunings=("fine", "larger", "prefix", "prompt", "gpt"),
        shipped=("bert-large",),
    ),
    "paper": Profile(
        "paper",
        BERT_LARGE,
        BERT_LARGE,
        GPT2,
        "google-t5/t5-base",
        {"amazon": 1000},
        clean=1000,
        validation=1000,
        runs=100,
        lexicon="stock",
        full_corpora=True,
    ),
}
