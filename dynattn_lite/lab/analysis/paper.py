"""The paper's own figures."""

import pandas as pd

from ..support import paths

# Which of the paper's models each of our larger victims is compared with.
PAPERS_TUNING = {
    "larger": "fine",
    "bert-large": "fine",
    "bert-large-prefix": "prefix",
    "bert-large-prompt": "prompt",
    "gpt2": "gpt",
}


def paper_table(name: str) -> pd.DataFrame:
    """One of the paper's tables, such as ``table_iv``, with rates as fractions."""
    return pd.read_csv(paths.bundled("data", "paper", f"{name}.csv"))


def with_larger(rows: pd.DataFrame) -> pd.DataFrame:
    """The paper's rows, and copies of them under the names of our larger victims, such as ``bert-large``."""
    copies = [rows[rows["tuning"] == theirs].assign(tuning=ours) for ours, theirs in PAPERS_TUNING.items()]
    return pd.concat([rows, *copies], ignore_index=True)


def paper_rows(corpus: str) -> pd.DataFrame:
    """Table IV's or Table V's rows for a corpus, by victim, attack and defence. Other corpora have none."""
    rows = pd.concat([paper_table("table_iv").assign(data="amazon"), paper_table("table_v").assign(tuning="fine")])
    rows = with_larger(rows[rows["data"] == corpus]).rename(columns={"tuning": "victim"})
    return rows.set_index(["victim", "attack", "defence"]).select_dtypes("number").sort_index()
