import sys

from qkov.analyses.neurons.params import NeuronsParams
from qkov.analyses.neurons.rows import NeuronTables
from qkov.analyses.neurons.survey import chosen_layers, take_survey
from qkov.analyses.neurons.work import analyse, described_text, reason_to_skip
from qkov.circuits.factors import Factors
from qkov.measures.neurons import SURVEY
from qkov.models.run.model import Model
from qkov.report.explorer.neurons import write_shards
from qkov.runtime.device import on_device
from qkov.runtime.stage import run_stage
from qkov.store.parquet import write_tables
from qkov.store.run import Run


@on_device
def main(params: NeuronsParams) -> None:
    factors = Factors.load()
    model = Model.sharing(factors)
    text = described_text(Run().table("describe/windows"))
    n_layers = model.arch.resolve_auto("neurons.layers", params.layers)
    if problem := reason_to_skip(model, text, n_layers):
        print(problem, file=sys.stderr)
    layers = [] if problem else chosen_layers(model, n_layers)
    survey = take_survey(model, factors, text, layers, params.passages)
    survey.save(SURVEY)
    tables = NeuronTables(model, factors, survey)
    write_tables(analyse(tables, params, problem), factors.origin(neurons=params))
    write_shards(Run())  # here, so that a prompt edit only has to copy them


if __name__ == "__main__":
    run_stage(main, neurons=NeuronsParams)
