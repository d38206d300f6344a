"""torchaudio."""

from rocforge.products.companion import Companion, Work


class Torchaudio(Companion):
    on_the_cpu = (
        Work("torchaudio's compiled filter", "native", tolerance=1e-6),
        Work("torchaudio's WAV and FLAC files", "files"),
    )
    on_old_glibc = on_the_cpu
    on_a_gpu = (Work("torchaudio's mel spectrogram", "spectrogram", ["(?i)fft", "Cijk_"]),)


PRODUCT = Torchaudio()
