format: jb-book
root: book/index
parts:
  - caption: Start
    chapters:
      - file: notebooks/01_quick_start
      - file: book/scorecard
      - file: notebooks/03_data_and_victims
      - file: notebooks/04_how_attacks_work
  - caption: Intuition
    chapters:
      - file: notebooks/05_attention_under_attack
      - file: notebooks/06_fragile_texts
  - caption: Method
    chapters:
      - file: notebooks/02_the_method
  - caption: Evaluation
    chapters:
      - file: notebooks/07_three_threat_models
      - file: notebooks/21_the_cost_in_accuracy
      - file: notebooks/18_trained_defences
      - file: notebooks/08_stability
      - file: notebooks/09_toxicity_and_spam
      - file: notebooks/12_generation
      - file: notebooks/13_choosing_m_and_beta
  - caption: Versatility
    chapters:
      - file: notebooks/14_dataset_shift
      - file: notebooks/10_backdoors
      - file: notebooks/16_adaptive_attacks
      - file: notebooks/15_robustness
  - caption: Beyond the paper
    chapters:
      - file: notebooks/22_the_default_setting
      - file: notebooks/19_a_harder_test
      - file: notebooks/17_a_better_defence
      - file: notebooks/20_proofreading
      - file: notebooks/11_your_own_model
  - caption: Reference
    chapters:
      - file: book/defence
      - file: book/audit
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
