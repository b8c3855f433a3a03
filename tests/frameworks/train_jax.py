import jax
import numpy
import problem
from jax.sharding import Mesh, NamedSharding, PartitionSpec

jax.distributed.initialize()
by_rows = NamedSharding(Mesh(jax.devices(), "rows"), PartitionSpec("rows"))
inputs, targets = (
    jax.make_array_from_process_local_data(by_rows, numpy.float32(rows))
    for rows in problem.rows_of(jax.process_index())
)
slope = jax.jit(jax.grad(lambda weights, x, y: ((x @ weights - y) ** 2).mean()))
weights = numpy.zeros((problem.FEATURES, 1), numpy.float32)
for _ in range(problem.STEPS):
    weights = weights - problem.RATE * numpy.asarray(slope(weights, inputs, targets))
problem.report(jax.process_index(), weights)
