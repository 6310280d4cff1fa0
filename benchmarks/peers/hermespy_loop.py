"""HermesPy's hardware loop, recording 64-subcarrier QPSK OFDM on its dummy device."""

import tempfile
from importlib.metadata import version

from hermespy import modem
from hermespy.core import ConsoleMode
from hermespy.hardware_loop import HardwareLoop, PhysicalScenarioDummy
from hermespy.simulation import N0

NAME = f"HermesPy {version('hermespy')}"


def capture(drops, receiving):
    """A drop is a frame of 48 payload symbols and 4 pilot symbols. The work returns the number of samples.

    With `receiving` it does what a capture does: it adds noise (20 dB down), synchronises and estimates the channel.
    """
    scenario = PhysicalScenarioDummy(seed=1)
    device = scenario.new_device(bandwidth=1e6, oversampling_factor=2)
    resources = [
        modem.GridResource(prefix_ratio=0.25, elements=[modem.GridElement(kind, 64)])
        for kind in (modem.ElementType.REFERENCE, modem.ElementType.DATA)
    ]
    waveform = modem.OFDMWaveform(resources, [modem.SymbolSection(4, [0] + 12 * [1])], 64, False, modulation_order=4)
    if receiving:
        device.noise_level = N0(1e-8)
        waveform.pilot_section = modem.PilotSection()
        waveform.synchronization = modem.OFDMCorrelationSynchronization()
        waveform.channel_estimation = modem.OrthogonalLeastSquaresChannelEstimation()
        waveform.channel_equalization = modem.OrthogonalZeroForcingChannelEqualization()
    link, bits = modem.DuplexModem(waveform=waveform), {}
    link.add_transmit_callback(lambda transmission: bits.update(sent=transmission.bits))
    link.add_receive_callback(lambda reception: bits.update(received=reception.bits))
    device.add_dsp(link)
    samples = drops * device.transmit().mixed_signal.num_samples
    loop = HardwareLoop(scenario, plot_information=False, console_mode=ConsoleMode.SILENT)

    def work():
        with tempfile.TemporaryDirectory() as folder:
            loop.num_drops, loop.results_dir = drops, folder
            loop.run()
        assert (bits["sent"] != bits["received"]).mean() < 0.01
        return samples

    return work
