"""Citations that are common to several catalogue entries."""

BISHOP = "Bishop (2006), Pattern Recognition and Machine Learning, section 2.3.6"
DEGROOT = "DeGroot (1970), Optimal Statistical Decisions, chapter 9"
FINK = "Fink (1997), A Compendium of Conjugate Priors"
GELMAN = "Gelman et al. (2013), Bayesian Data Analysis, 3rd edition"
