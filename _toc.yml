format: jb-book
root: book/index
parts:
  - chapters:
      - file: book/playground
  - caption: Start
    numbered: 1
    chapters:
      - file: notebooks/01_quick_start
      - file: notebooks/02_how_attacks_work
      - file: notebooks/03_data_and_victims
  - caption: Intuition and method
    numbered: 1
    chapters:
      - file: notebooks/04_attention_under_attack
      - file: notebooks/05_fragile_texts
      - file: notebooks/06_the_method
  - caption: Evaluation
    numbered: 1
    chapters:
      - file: notebooks/07_three_threat_models
      - file: notebooks/08_stability
      - file: notebooks/09_toxicity_and_spam
      - file: notebooks/10_the_cost_in_accuracy
      - file: notebooks/11_trained_defences
      - file: notebooks/12_generation
      - file: notebooks/13_choosing_m_and_beta
  - caption: Versatility
    numbered: 1
    chapters:
      - file: notebooks/14_dataset_shift
      - file: notebooks/15_robustness
      - file: notebooks/16_adaptive_attacks
      - file: notebooks/17_backdoors
  - caption: Beyond the paper
    numbered: 1
    chapters:
      - file: notebooks/18_a_harder_test
      - file: notebooks/19_what_did_not_work
      - file: notebooks/20_the_default_setting
      - file: notebooks/21_your_own_model
      - file: notebooks/22_training_it_in
  - caption: Conclusions
    chapters:
      - file: book/advice
      - file: book/scorecard
  - caption: Reference
    chapters:
      - file: book/glossary
      - file: book/defence
      - file: book/hardening
      - file: book/audit
      - file: book/deploying
      - file: book/files
      - file: book/running
      - file: book/lab
      - file: book/attacks
      - file: book/metrics
      - file: book/speed
      - file: book/data
      - file: book/differences
      - file: book/limits
      - file: book/extending
      - file: book/bibliography
