"""Fine-tunes a classifier with Trainer. Without --model it starts from a tiny new one, which needs no download."""

import random
from dataclasses import dataclass

import transformers

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "plot", "cast", "the", "a", "is"]


@dataclass
class ModelArguments:
    model: str = ""


def reviews(tokenizer, count):
    for label in (number % 2 for number in range(count)):
        words = [*random.choices(WORDS[7:], k=4), ("bad", "good")[label]]
        yield {**tokenizer(" ".join(random.sample(words, 5))), "label": label}


def main():
    parser = transformers.HfArgumentParser([ModelArguments, transformers.TrainingArguments])
    parser.set_defaults(output_dir="out", learning_rate=3e-3, eval_strategy="epoch", logging_steps=20)
    start, arguments = parser.parse_args_into_dataclasses()
    transformers.set_seed(arguments.seed)
    if start.model:
        tokenizer = transformers.AutoTokenizer.from_pretrained(start.model)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(start.model)
    else:
        tokenizer = transformers.BertTokenizer(vocab={word: number for number, word in enumerate(WORDS)})
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
        sizes |= {"vocab_size": len(WORDS), "initializer_range": 0.2}
        model = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=list(reviews(tokenizer, 320)),
        eval_dataset=list(reviews(tokenizer, 64)),
        processing_class=tokenizer,
        compute_metrics=lambda seen: {"accuracy": (seen.predictions.argmax(1) == seen.label_ids).mean()},
    )
    trainer.train(arguments.resume_from_checkpoint)
    trainer.save_model()
    trainer.save_metrics("eval", trainer.evaluate())


if __name__ == "__main__":
    main()
