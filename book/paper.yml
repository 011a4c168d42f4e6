# The scorecard's rows. A key is a claim's `ref`.
headlines:
  Abstract, main claim: Dynamic attention blunts adversarial attacks
  Abstract, 33%: Up to 33% more robust than earlier methods
  Abstract, cost: No added cost, which we read as time per prediction
  Introduction, 98%: 98% of the model's robustness is kept

items:
  Table I: The tokens that an attacked model attends to
  Table II: Adversarial examples, given their clean texts' attention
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
  Fig. 4: Clean plus adversarial accuracy, fine-tuned
  Fig. 5: The BadNets backdoor
  Fig. 6: The POR backdoor
  Fig. 7: Texts that stay robust under noise, with 10% modified
  Fig. 8: Accuracy over m and β, prefix-tuned
  Fig. 9: Clean plus adversarial accuracy, prefix-tuned
  Fig. 10: Accuracy over m and β, prompt-tuned
  Fig. 11: Clean plus adversarial accuracy, prompt-tuned
  Fig. 12: Accuracy over m and β, GPT-2
  Fig. 13: Clean plus adversarial accuracy, GPT-2
  Fig. 14: Clean plus adversarial accuracy, on tweets and for T5
  Fig. 15: Distances between swapped words
  Fig. 16: As Fig. 7, with 20% modified
  Fig. 17: As Fig. 7, with 40% modified
