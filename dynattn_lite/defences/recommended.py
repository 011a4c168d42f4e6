"""What `defend` applies when no defence is named."""

from .dynamic_attention import DynamicAttention

FOR_CLASSIFIERS = DynamicAttention(0.6, (0.1, 0.2))
FOR_GENERATORS = DynamicAttention(0.6, (0.3, 0.5), keep=0.1)  # the paper's setting for generation
