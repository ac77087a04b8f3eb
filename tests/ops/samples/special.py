import numpy as np

from headrace.core.errors import InvalidArgumentError
from ops.sample import Sample, distinct, integers, normal, positive, uniform

EVERYWHERE = "Dawsn FresnelSin FresnelCos BesselI0 BesselI1 BesselI0e BesselI1e BesselJ0 BesselJ1"
POSITIVE = "Digamma Expint Spence BesselK0 BesselK1 BesselK0e BesselK1e BesselY0 BesselY1"
GRADIENTS = "TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad"
GUARDED = "Xdivy Xlogy Xlog1py"
AT_ZERO = "Its gradient in x is 0 at x = 0, although the function has a slope there."

SAMPLES = (
    *(Sample(name, x=distinct(2, 3)) for name in EVERYWHERE.split()),
    *(Sample(name, x=positive(2, 3)) for name in POSITIVE.split()),
    *(Sample(name, x=[0.0], smooth=False) for name in ("BesselI1", "BesselI1e", "BesselJ1")),
    Sample("Digamma", x=[0.0, -1.0, -1.5], unlike_tensorflow_gradient="Poles.", smooth=False),
    *(Sample(name, x=uniform(4, low=0.1, high=0.9)) for name in ("Erfinv", "Ndtri")),
    Sample("Polygamma", a=[[1.0], [2.0]], x=positive(3)),
    Sample("Zeta", x=[[2.0], [3.5]], q=positive(3)),
    *(
        Sample(name, a=positive(2, 1), x=positive(3), smooth=False)
        for name in ("Igamma", "Igammac", "IgammaGradA")
    ),
    Sample("IgammaGradA", a=np.float64([0.01, 5, 1000]), x=np.float64([3, 0, 990])),
    Sample("Betainc", a=positive(3), b=positive(3), x=uniform(3, low=0.1, high=0.9)),
    Sample("SobolSample", dim=40, num_results=5, skip=1000),
    Sample("SobolSample", dim=0, num_results=5, skip=0, raises=InvalidArgumentError),
    Sample("NextAfter", x1=normal(3), x2=normal(3)),
    Sample("PopulationCount", x=integers(5, low=-99, high=99)),
    Sample("ApproximateEqual", x=[1.0, 2.0], y=[1.05, 3.0], tolerance=0.1, sweep=False),
    Sample("ApproximateEqual", x=normal(2), y=normal(1), raises=InvalidArgumentError),
    *(Sample(name, x=normal(2, 1), y=positive(3)) for name in GUARDED.split()),
    *(
        Sample(name, x=0.0, y=positive(3), unlike_tensorflow_gradient=AT_ZERO)
        for name in GUARDED.split()
    ),
    Sample("Xdivy", x=0.0, y=0.0, smooth=False),
    Sample("Xlogy", x=0.0, y=[0.0, -1.0], smooth=False, unlike_tensorflow_gradient=AT_ZERO),
    Sample("Xlog1py", x=0.0, y=[-1.0, -2.0], smooth=False, unlike_tensorflow_gradient=AT_ZERO),
    *(Sample(name, y=uniform(3, low=0.2), dy=normal(3)) for name in GRADIENTS.split()),
)
