"""The reader registry, and the functions that read through it.

To add a format, write a module that imports its library inside the function that parses, and list it in `READERS`.
"""

import os
from pathlib import Path
from typing import Any

from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.paths import HUB_PREFIX
from nodelore.pipeline.readers import (
    arrow_files,
    bulk_import,
    citations,
    delimited,
    dgl_csv,
    frames,
    geom_gcn,
    graph_files,
    hgcn,
    hugging_face,
    json_graphs,
    libraries,
    matrices,
    npz,
    ogb,
    pajek,
    ppi,
    rdf,
    records,
    sif,
    spreadsheet,
    sql,
    tu,
)
from nodelore.pipeline.readers.base import (
    GraphFileReader,
    Reader,
    ReadOptions,
    ReadTarget,
    TableFileReader,
    TextGraphReader,
    read_rows,
    read_source,
)
from nodelore.pipeline.readers.directories import Layout, LayoutReader, NamedTablesReader, ShardedTableReader
from nodelore.pipeline.readers.files import ARCHIVE_SUFFIXES, get_format_suffix
from nodelore.pipeline.readers.table_pairs import combine_sources, resolve_id_spaces
from nodelore.pipeline.rows import Rows, Tables

# The first reader that accepts a source reads it, so one that inspects content precedes one that matches the suffix.
READERS: tuple[Reader, ...] = (
    # Complete graphs
    bulk_import.BulkImportReader(),
    NamedTablesReader(),
    LayoutReader(
        Layout("Planetoid", r"ind\.(.+)\.(?:x|y|tx|ty|allx|ally|graph|test\.index)", citations.read_planetoid),
        Layout("LINQS", r"(.+)\.(?:content|cites)", citations.read_linqs),
        Layout("LINQS Pubmed", r"(.+)\.(?:NODE\.paper|DIRECTED\.cites)\.tab", citations.read_linqs_pubmed),
        Layout("Geom-GCN", r"(out1)_(?:graph_edges|node_feature_label)\.txt", geom_gcn.read_geom_gcn),
        Layout("HGCN", r"(.+)\.(?:feats\.npz|labels\.npy)", hgcn.read_hgcn),
        Layout("HGCN airport", r"(airport)\.p", hgcn.read_airport),
        Layout("OGB", r"(num-node)-(?:list|dict)\.csv\.gz", ogb.read_ogb),
        Layout("GraphSAGE", r"(.+)-(?:G|class_map|id_map)\.json", ppi.read_graphsage),
        Layout("PPI", r"(train)_graph_id\.npy", ppi.read_dgl_ppi),
        Layout("DGL CSVDataset", r"(meta)\.yaml", dgl_csv.read_dgl_csv),
        Layout("TU", r"(.+)_graph_indicator\.txt", tu.read_tu),
    ),
    GraphFileReader("GraphML", (".graphml", ".xml"), graph_files.read_graphml),
    GraphFileReader("GEXF", (".gexf",), graph_files.read_gexf),
    GraphFileReader("GML", (".gml",), graph_files.read_gml),
    GraphFileReader("a NumPy graph", (".npz",), npz.read_npz),
    GraphFileReader("saved DGL graphs", (".bin", ".dgl"), libraries.read_dgl_file),
    json_graphs.JsonGraphReader(),
    TextGraphReader("Matrix Market", (".mtx",), matrices.read_matrix_market, matrices.MATRIX_MARKET_BANNER.match),
    TextGraphReader("RDF", (".nt", ".nq", ".ttl"), rdf.read_rdf, rdf.NTRIPLES_HEAD.match),
    TextGraphReader("Pajek", (".net", ".paj"), pajek.read_pajek, pajek.PAJEK_HEAD.match),
    TextGraphReader("SIF", (".sif",), sif.read_sif),
    TextGraphReader("an adjacency matrix", (), matrices.read_labelled_matrix, matrices.find_matrix_separator),
    spreadsheet.WorkbookReader(),
    libraries.GraphObjectReader(),
    # Single tables
    TableFileReader(
        (".csv", ".tsv", ".tab", ".txt", ".edges", ".edgelist", ".el", ".triples"), delimited.read_delimited
    ),
    TableFileReader(records.JSON_SUFFIXES, records.read_json_table),
    TableFileReader((".parquet", ".pq"), arrow_files.read_parquet),
    TableFileReader((".arrow", ".feather", ".ipc"), arrow_files.read_ipc),
    TableFileReader((".xlsx",), spreadsheet.read_sheet),
    sql.SqlReader(),
    hugging_face.HuggingFaceReader(),
    ShardedTableReader(),
    frames.TableObjectReader(),
)


def read_graph_tables(source: Any, config: GraphConfig) -> Tables:
    """Read a complete graph from `source`, a local `Path` or an object in memory, with the settings in `config`."""
    return resolve_id_spaces(read_source(source, ReadOptions("graph", config, READERS)))


def read_table(source: Any, target: ReadTarget, config: GraphConfig) -> Rows:
    """Read one table.

    Args:
        source: A file, a directory or glob of shards, a Hugging Face dataset, or a table in memory.
        target: "nodes", "edges", or "table" for any other kind.
        config: The column names, encoding and sheet that locate the table in `source`.
    """
    return read_rows(_resolve_source(source), target, ReadOptions(target, config, READERS))


def read_table_pair(node_source: Any, edge_source: Any, config: GraphConfig) -> Tables:
    """Read a graph from `node_source` and `edge_source`, as for `read_table`, with `config`. Either may be None."""
    options = ReadOptions("graph", config, READERS)
    return combine_sources(_resolve_source(node_source), _resolve_source(edge_source), options)


def _resolve_source(source: Any) -> Any:
    if not isinstance(source, str | os.PathLike):
        return source
    location = os.path.expanduser(source)  # noqa: PTH111 - Path would collapse the slashes of hf://
    return location if location.startswith(HUB_PREFIX) else Path(location)


def unwrap_directory(path: Path) -> Path:
    """Descend while `path` is a directory whose only entry is a directory, an archive or a file of a known format."""
    entries = [entry for entry in path.iterdir() if not entry.name.startswith((".", "README"))] if path.is_dir() else []
    if len(entries) == 1 and (
        entries[0].is_dir()
        or entries[0].name.endswith(ARCHIVE_SUFFIXES)
        or any(get_format_suffix(entries[0]) in getattr(reader, "suffixes", ()) for reader in READERS)
    ):
        return unwrap_directory(entries[0])
    return path
