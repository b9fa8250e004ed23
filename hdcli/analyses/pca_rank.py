"""From -k and --rank-rule to a number of components, and a spectrum that holds them."""

from dataclasses import dataclass, replace

import numpy as np

from hdcli.core.blocks import Source
from hdcli.core.pca import rank
from hdcli.core.pca.equalise import NoiseTest
from hdcli.core.pca.spectrum import Spectrum, leading_spectrum, prefers_iteration, whole_spectrum
from hdcli.core.preparation import Preparation
from hdcli.core.workers import Workers
from hdcli.errors import InputError, counted
from hdcli.options.pca import PcaOptions

DEFAULT_COUNT = 10
_BIC_IS_WEAK = "With more features than samples BIC misses clear components; prefer plain -k auto"


@dataclass(frozen=True, eq=False)
class Choice:
    count: int
    spectrum: Spectrum
    basis: str = ""  # what a rule based its count on, as a phrase
    equalised: NoiseTest | None = None
    threshold: float | None = None  # Gavish and Donoho's, on the singular values
    notices: tuple[str, ...] = ()


def choose_rank(source: Source, preparation: Preparation, options: PcaOptions, workers: Workers) -> Choice:
    """The source is prepared and has no gaps."""
    n, p = source.shape
    most, spare = min(n - options.center, p), int(options.method == "ppca")
    if (options.count or 0) > most - spare:
        reason = ", as ppca needs some noise left over" if spare else ""
        raise InputError(
            f"-k {options.count} is too many: {counted(n, 'sample')} of {counted(p, 'feature')} give at most "
            f"{counted(most - spare, 'component')}{reason}"
        )
    offset = np.sqrt(n) * float(
        np.linalg.norm((preparation.center / preparation.scale)[~preparation.constant])
    )
    count = (options.count or DEFAULT_COUNT) + spare
    iterating = prefers_iteration(source, count, workers) and options.rank_rule in (None, "noise")
    if iterating and options.rank_rule:
        spectrum = Spectrum.unknown(source, options.center, offset)
    elif not iterating and (options.rank_rule or options.share or spare):
        spectrum = whole_spectrum(source, workers, centred=options.center, offset=offset)
    else:
        spectrum = leading_spectrum(
            source, count, workers, centred=options.center, offset=offset, seed=options.seed
        )
    choice = _by_rule(spectrum, preparation, options, workers)
    spectrum = choice.spectrum.reaching(max(choice.count + spare, 1), workers, options.seed)
    return _within_rank(replace(choice, spectrum=spectrum), most - spare, options)


def _by_rule(spectrum: Spectrum, preparation: Preparation, options: PcaOptions, workers: Workers) -> Choice:
    if spectrum.complete and not len(spectrum.squares):
        raise InputError("the features vary by no more than their rounding, so there are no components")
    if options.share:
        count, spectrum = rank.by_share(spectrum, options.share, workers, options.seed)
        return Choice(count, spectrum, f"the fewest that hold {100 * options.share:.10g}% of the variance")
    if options.rank_rule == "gavish-donoho":
        count, threshold = rank.gavish_donoho(spectrum)
        return Choice(count, spectrum, "above Gavish and Donoho's threshold", threshold=threshold)
    if options.rank_rule == "bic":
        most = min(spectrum.freedom) // 2
        n, p = spectrum.source.shape
        notices = (_BIC_IS_WEAK,) if p > n else ()
        return Choice(rank.likelihoods(spectrum, most).best(most), spectrum, "least BIC", notices=notices)
    if options.rank_rule:
        return _above_noise(spectrum, preparation, options.seed, workers)
    return Choice(options.count or DEFAULT_COUNT, spectrum)


def _above_noise(spectrum: Spectrum, preparation: Preparation, seed: int, workers: Workers) -> Choice:
    count = rank.under_equal_noise(spectrum, preparation.constant, workers) if spectrum.complete else None
    if count is not None:
        return Choice(count, spectrum, "above the noise edge")
    test = rank.after_equalising(spectrum, preparation.constant, workers, seed)
    if test and not len(test.ratios):  # equalising found no noise, which one more component confirms
        spectrum = spectrum.reaching(test.rank + 1, workers, seed)
        test = None if spectrum.complete and len(spectrum.squares) == test.rank else test
    if test is None:
        return Choice(len(spectrum.squares), spectrum, "the rank of the data, which has no noise")
    capped = f"-k auto stopped at {test.rank}, half of the spectrum; more components may be real"
    notices = (capped,) if test.capped else ()
    return Choice(test.rank, spectrum, "above the noise, once that is made equal", test, notices=notices)


def _within_rank(choice: Choice, most: int, options: PcaOptions) -> Choice:
    known = len(choice.spectrum.squares)
    # By default ppca leaves a component to the noise; a rule or -k may ask for a fit without noise.
    reserved = options.method == "ppca" and options.components is None and known > 1
    count = min(choice.count, most, known - reserved)
    notices = choice.notices
    if count < (options.count or 0):
        notices += (f"The data has rank {count}, so that many components are given, not {options.count}",)
    return replace(choice, count=count, notices=notices)
