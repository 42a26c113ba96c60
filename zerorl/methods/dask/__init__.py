"""`zerorl ablate --scheduler`: run a study on a Dask cluster."""

from zerorl.extend import Method


class Dask(Method):
    provides = {"executor": {"dask": ".executor:on_cluster"}}


METHOD = Dask()
