"""Molecules from a table with a column of SMILES strings, through RDKit."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodelore.pipeline.columns import to_text
from nodelore.pipeline.errors import DataError, format_row_count
from nodelore.pipeline.graph_config import GraphConfig
from nodelore.pipeline.graph_table import SCAFFOLD_COLUMN
from nodelore.pipeline.optional import import_optional
from nodelore.pipeline.rows import Rows, Tables, find_id_column

_SMILES_COLUMN_NAMES = ("smiles", "canonical_smiles", "isomeric_smiles")
_ATOM_SCHEMA = pa.schema(
    {"element": pa.string(), "part": pa.int32()}
    | dict.fromkeys(("degree", "hydrogens", "charge", "radical_electrons"), pa.int8())
    | dict.fromkeys(("hybridization", "chirality"), pa.string())
    | dict.fromkeys(("aromatic", "in_ring"), pa.bool_())
)
_BOND_SCHEMA = pa.schema(
    {"source": pa.int64(), "target": pa.int64(), "bond": pa.string(), "stereo": pa.string(), "conjugated": pa.bool_()}
)
_BATCH_ATOMS = 2**16
_MAX_LISTED_ROWS = 5


def find_smiles_column(rows: Rows, config: GraphConfig) -> str | None:
    """Return the column of `rows` that `config.smiles` names, or one with a default name."""
    return rows.require_column(config.smiles, "smiles") if config.smiles else rows.find_column(*_SMILES_COLUMN_NAMES)


def read_molecules(rows: Rows, column_name: str) -> Tables:
    """Parse the SMILES in `column_name` of `rows` into atoms and bonds. `rows` becomes the graph table.

    Raises:
        DataError: If a SMILES is empty or invalid. The message gives its row.
    """
    chem = import_optional("rdkit.Chem", "nodelore[rdkit]", "Reading SMILES")
    from rdkit.rdBase import BlockLogs

    texts = to_text(rows.get_scalar_column(column_name)).to_pylist()
    if not texts:
        raise DataError(f"{rows.name} has no rows. Give at least one molecule.")
    atoms: list[tuple[Any, ...]] = []
    bonds: list[tuple[Any, ...]] = []
    atom_tables, bond_tables, scaffolds, invalid_rows, atom_count = [], [], [], [], 0
    with BlockLogs():
        for row, text in enumerate(texts):
            if (molecule := chem.MolFromSmiles(text or "")) is None or not molecule.GetNumAtoms():
                invalid_rows.append(row)
                continue
            atoms += [_describe_atom(molecule.GetAtomWithIdx(index), row) for index in range(molecule.GetNumAtoms())]
            bonds += [_describe_bond(bond, atom_count) for bond in molecule.GetBonds()]
            atom_count += molecule.GetNumAtoms()
            scaffolds.append("scaffold " + chem.MolToSmiles(chem.MurckoDecompose(molecule), isomericSmiles=False))
            if len(atoms) >= _BATCH_ATOMS or row == len(texts) - 1:  # Python tuples take 20 times the memory.
                atom_tables.append(_build_table(atoms, _ATOM_SCHEMA))
                bond_tables.append(_build_table(bonds, _BOND_SCHEMA))
                atoms, bonds = [], []
    if invalid_rows:
        others = "".join(f"; {rows.format_location(row)}" for row in invalid_rows[1:_MAX_LISTED_ROWS])
        raise DataError(
            f'{rows.format_location(invalid_rows[0])}: "{texts[invalid_rows[0]] or "":.100}" is not a valid SMILES '
            f"({format_row_count(len(invalid_rows))}{others}). Correct it, or remove the row."
        )
    graphs = _add_ids(rows.replace_table(rows.table.append_column(SCAFFOLD_COLUMN, pa.array(scaffolds))), column_name)
    nodes = pa.concat_tables(atom_tables).append_column("id", pa.array(np.arange(atom_count)))
    nodes = nodes.set_column(1, "part", graphs.table["id"].take(nodes["part"]))
    return Tables(
        Rows(nodes, f"the atoms of {rows.name}"),
        Rows(pa.concat_tables(bond_tables), f"the bonds of {rows.name}"),
        parts_column="part",
        joined=True,
        graphs=graphs,
        directed=False,
    )


def _add_ids(rows: Rows, smiles_name: str) -> Rows:
    """Drop the column `smiles_name`, and name the id column of `rows` id. The default id is the row index."""
    table = rows.table.drop_columns(smiles_name)
    name = find_id_column(table.column_names)
    if name and (name.lower() == "id" or pc.count_distinct(table[name]).as_py() == len(table)):
        return replace(rows, table=table.rename_columns({name: "id"}))
    return replace(rows, table=table.append_column("id", pa.array(np.arange(len(table)))))


def _describe_atom(atom: Any, row: int) -> tuple[Any, ...]:
    """The chirality is the CIP label, which unlike the parity tag is independent of the SMILES atom order."""
    return (
        atom.GetSymbol(),
        row,
        atom.GetTotalDegree(),
        atom.GetTotalNumHs(),
        atom.GetFormalCharge(),
        atom.GetNumRadicalElectrons(),
        atom.GetHybridization().name.lower(),
        atom.GetProp("_CIPCode") if atom.HasProp("_CIPCode") else "achiral",
        atom.GetIsAromatic(),
        atom.IsInRing(),
    )


def _describe_bond(bond: Any, offset: int) -> tuple[Any, ...]:
    endpoints = offset + bond.GetBeginAtomIdx(), offset + bond.GetEndAtomIdx()
    return *endpoints, bond.GetBondType().name.lower(), bond.GetStereo().name.lower(), bond.GetIsConjugated()


def _build_table(records: list[tuple[Any, ...]], schema: pa.Schema) -> pa.Table:
    return pa.table(list(zip(*records, strict=True)), schema=schema) if records else schema.empty_table()
