"""The latency baseline: consumes all input and produces a subset of it unchanged.

It echoes one message per hop, so its output rate equals a worker's. It commits no offsets.
"""

import gc
import sys

from stream_tsc.kafka.admin import connect_plaintext


def main(client, brokers, source, output, hop):
    connector, step = connect_plaintext(client, brokers), int(hop)
    consumer, producer = connector.create_consumer(output, source, 15), connector.create_producer()
    while not (assignment := consumer.poll(0.25).assignment):
        pass
    for partition in assignment.partitions:
        consumer.seek_and_resume(partition, 0)
    gc.disable()  # GC pauses would inflate the baseline
    while True:
        for messages in consumer.poll(0.25).messages.values():
            echoed = messages[-int(messages.offsets[0]) % step :: step]
            producer.send(output, echoed.keys, echoed.values)


if __name__ == "__main__":
    main(*sys.argv[1:])
