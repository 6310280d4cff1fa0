"""GNU Radio's ofdm_tx and ofdm_rx on 64-subcarrier QPSK. Each work returns the number of samples."""

from functools import cache

import numpy as np
from gnuradio import blocks, digital, gr

NAME = f"GNU Radio {gr.version()}"
PACKET_BYTES = 572  # With its CRC, a packet fills 48 symbols, as a frame of hwloop's does.


def connected(*chain):
    graph = gr.top_block()
    graph.connect(*chain)
    graph.chain = chain  # The graph does not keep its Python blocks alive.
    return graph


def transmitter(packets):
    data = np.random.default_rng(0).integers(0, 256, PACKET_BYTES * packets).tolist()
    tagger = blocks.stream_to_tagged_stream(1, 1, PACKET_BYTES, "length")
    return blocks.vector_source_b(data), tagger, digital.ofdm_tx(packet_length_tag_key="length", bps_payload=2)


@cache
def recording(packets):
    sink = blocks.vector_sink_c()
    connected(*transmitter(packets), sink).run()
    samples = np.pad(np.array(sink.data()), 2000)
    noise = np.random.default_rng(1).standard_normal((len(samples), 2)) @ [1, 1j]
    return (samples + 0.01 * samples.std() * noise).astype(np.complex64)


def build(packets):
    graph, count = connected(*transmitter(packets), blocks.null_sink(gr.sizeof_gr_complex)), len(recording(packets))

    def work():
        graph.run()
        return count

    return work


def receive(packets):
    samples, sink = recording(packets), blocks.null_sink(1)
    graph = connected(blocks.vector_source_c(samples), digital.ofdm_rx(bps_payload=2), sink)

    def work():
        graph.run()
        assert sink.nitems_read(0) > 0.9 * PACKET_BYTES * packets
        return len(samples)

    return work
