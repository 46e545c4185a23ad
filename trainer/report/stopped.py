"""The report of a run that was stopped. It runs no model, so that stopping stays quick."""

from trainer.config import specs
from trainer.config.members import ONLY_RECIPE, is_ensemble
from trainer.formatting import number
from trainer.report.ensembles import Records, ensemble_cards
from trainer.report.markup import card, table, tag
from trainer.report.page import config_card, loss_chart, whole_page


def stopped_page(name: str, config: specs.Config, history: Records, best_epoch: int) -> bytes:
    """`best_epoch` is that of one network, and plays no part for an ensemble."""
    cards = []
    if is_ensemble(config):
        done = f"{len(history):,} epochs of its networks"
        cards += ensemble_cards(list(config.members or [ONLY_RECIPE]), history, None, {})
    else:
        done = f"{len(history):,} of {config.training.epochs:,} epochs"
        if history:
            best, last = history[best_epoch - 1], history[-1]
            rows = [[key, number(best[key]), number(last[key])] for key in best if key != "seconds"]
            hint = "Metrics are on the validation examples. The test examples are scored when the run ends."
            cards += [
                card("Loss", "So far.", loss_chart(history, best_epoch)),
                card("Scores", hint, table(["", "best", "last"], rows, 1)),
            ]
    summary = f"Stopped after {done}. Continue with --resume, for the full report."
    return whole_page(name, summary, tag("main", *cards, config_card(config)))
