"""`dynattn audit` and `dynattn harden`: a user's model and texts go in, and a report comes out.

Both commands compare two models on the same texts. The audit compares a model without and with a defence (`study`),
and hardening compares it before and after training (`hardening`). They share every step:

1. `inputs` reads the model's description and the texts, and `sample` chooses texts from every class.
2. `duel` measures both models, text by text, into `scores`.
3. `stopping` says when the texts so far are enough, and `verdict` puts its answer into words.
4. `findings` holds the results, and `report` writes them into a `folder`.
"""
