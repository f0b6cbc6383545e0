"""Fine-tuning language models on episodes, with TRL and PEFT."""
