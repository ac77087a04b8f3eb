"""The engine behind tf.data and tf.queue.

A dataset is an immutable Plan, held in a variant tensor and built by TensorFlow's dataset ops.
Opening a plan gives a Cursor, which yields elements as flat lists of arrays. A consumer that wants
many elements asks for a run of them, already stacked, and each stage that can passes the request
upstream: slices gather by index, files hand over a block of records, and a stateless map runs once,
vectorised. Order, values and errors are those of reading one element at a time.

    plan        Plan, Cursor, and the ops that make plans
    sources     datasets from tensors, ranges and generators; files: from files
    sequencing  stages that pick and join elements; shuffling, caching
    mapping     stages that call a function; nesting: those whose functions give datasets
    batching    stages that stack and split elements
    threads     working ahead of the consumer
    iterators   the ops that read a dataset; positions: their state as bytes
    structure   how nests of tensors and composite tensors become flat elements
"""
