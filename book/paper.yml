# What the paper reports, for the scorecard and the front page. A key is a `ref` of scorecard.csv.
headlines:
  Abstract, 33%: Robustness improves by up to 33% on earlier methods, when dynamic attention is fused with dropout
  Abstract, cost: The method has no added cost, which we read as [time per prediction](speed.md#the-defence)
  Introduction, 98%: 98% of the model's robustness is kept (Fig. 7)

items:
  Table I: The tokens that an attacked model attends to
  Table II: Adversarial texts, given their clean texts' attention
  Table III: Transfer between two models trained alike
  Table IV: Three threat models, on Amazon reviews
  Table V: The same, on tweets and e-mails
  Table VI: Stability over repeated runs
  Table VII: Translation and summarisation
  Table VIII: Dataset shift
  Table IX: Adaptive attacks
  Table X: Defending T5's encoder alone, or its decoder too
  Table XI: Attacks that reach a higher confidence
  Fig. 1: Overview of the method
  Fig. 2: The tokens weakened in one example
  Fig. 3: Accuracy over m and β, fine-tuned
  Fig. 4: The overall metric M, fine-tuned
  Fig. 5: The BadNets backdoor
  Fig. 6: The POR backdoor
  Fig. 7: Texts that stay robust under noise, with 10% modified
  Fig. 8: Accuracy over m and β, prefix-tuned
  Fig. 9: M, prefix-tuned
  Fig. 10: Accuracy over m and β, prompt-tuned
  Fig. 11: M, prompt-tuned
  Fig. 12: Accuracy over m and β, GPT-2
  Fig. 13: M, GPT-2
  Fig. 14: M, on tweets; the paper's text also cites it for T5
  Fig. 15: Distances between swapped words
  Fig. 16: As Fig. 7, with 20% modified
  Fig. 17: As Fig. 7, with 40% modified

# Shown in place of "not yet measured".
without_verdicts:
  Fig. 1: Redrawn in [The method](../notebooks/06_the_method.ipynb)
  Fig. 2: Redrawn in [The method](../notebooks/06_the_method.ipynb)

# The front page's rows. `where` narrows one to the claims with those fields, or of that chapter.
questions:
  - statement: The defence costs no clean accuracy
    refs: [Table IV, Table V]
    where: {measure: ACC, defence: dynamic attention}
  - statement: It makes attacks fail more often, and cost more
    refs: [Table IV, Table V]
  - statement: Undefended, other victims are easier to attack than a fine-tuned BERT
    refs: [Table IV]
    where: {defence: none}
  - statement: Adversarial training hardly helps, a bottleneck does, and it adds to both
    refs: [Table IV, Table V]
    where: {topic: trained_defences}
  - statement: Its answers are steadier than dropout's
    refs: [Table VI, Table XI]
    where: {against: dropout}
  - statement: Clean texts get steady answers, and narrow attacks fail most
    refs: [Table VI, Table XI]
  - statement: Adversarial texts mislead attention, and are fragile
    refs: [Table I, Table II, Table III]
  - statement: It disarms backdoors
    refs: [Fig. 5, Fig. 6]
  - statement: It also helps translation and summarisation
    refs: [Table VII, Table X]
  - statement: It keeps the model steady under noise
    refs: ["Introduction, 98%", Fig. 7, Fig. 16, Fig. 17]
  - statement: It holds under dataset shift and adaptive attacks
    refs: [Table VIII, Table IX]
