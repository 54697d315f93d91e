"""One local Spark session for all tests of this folder, and a table to train on."""

import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def session(tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    session = sql.SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    session.sparkContext.setLogLevel("OFF")
    yield session
    session.stop()


@pytest.fixture(scope="session")
def table():
    rng, n_rows = np.random.default_rng(0), 400
    rows = pd.DataFrame(
        {
            "age": rng.normal(size=n_rows),
            "city": rng.choice(list("abcdefg"), n_rows),
            "rooms": rng.integers(4, size=n_rows),
            "ratio": rng.choice([0.1, 0.7, 2.5], n_rows).astype(np.float32),
            "size": rng.random(n_rows).astype(np.float32),
        }
    )
    score = (
        rows.age + 2 * rows.city.isin(list("acdfg")) - (rows.rooms == 2) + rows.ratio * rows["size"]
    )
    score += rng.normal(scale=0.3, size=n_rows)
    return rows.assign(
        amount=10 + score,
        binary=(score > 1.5) * 1.0,
        three=np.digitize(score, [1, 2.5]) * 1.0,
        weight=rng.uniform(0.5, 2, n_rows),
        id=np.arange(n_rows),
    )


@pytest.fixture(scope="session")
def to_spark(session):
    """From pandas to Spark through Arrow, which makes a null of each NaN."""
    import pyarrow as pa

    return lambda rows: session.createDataFrame(pa.Table.from_pandas(rows, preserve_index=False))
