//! CSV files, however they were saved, with errors that name the line and the column.

use std::{fs::File, io::Read, path::Path, str::FromStr};

use csv::{ReaderBuilder, StringRecord, Trim};
use encoding_rs::{UTF_8, UTF_16BE, UTF_16LE};

use crate::model::printable;

const MAX_BYTES: u64 = 64 << 20;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InputError(pub String);

pub struct Table {
    file: String,
    /// In lower case, with underscores for spaces.
    pub columns: Vec<String>,
    header_line: u64,
    rows: Vec<(u64, StringRecord)>,
    /// Semicolons separate the cells, as spreadsheets do where a comma is the decimal sign.
    has_decimal_commas: bool,
}

pub struct Row<'a> {
    table: &'a Table,
    line: u64,
    cells: &'a StringRecord,
}

impl Table {
    /// The header is the first row that has one of `known` columns, so a title may stand above it.
    pub fn read(path: &Path, known: &[&str]) -> Result<Self, InputError> {
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
        match read.map_err(|error| InputError(format!("cannot read {}: {error}", path.display())))? as u64 {
            ..=MAX_BYTES => Self::parse(&path.display().to_string(), &bytes, known),
            _ => Err(InputError(format!("{}: above the limit of 64 MiB", path.display()))),
        }
    }

    pub fn parse(file: &str, bytes: &[u8], known: &[&str]) -> Result<Self, InputError> {
        // Traces in UTF-16 have always been read without a byte order mark too. Where there is one, it decides.
        let encoding = match bytes {
            [1..=255, 0, ..] => UTF_16LE,
            [0, 1..=255, ..] => UTF_16BE,
            _ => UTF_8,
        };
        // Only names could be spoilt by another encoding, and they are only shown.
        let text = encoding.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        let name = |cell: &str| {
            cell.trim_matches(|c: char| c == '"' || c.is_whitespace()).to_lowercase().replace([' ', '-'], "_")
        };
        let header = text.split_inclusive('\n').enumerate().find_map(|(at, line)| {
            let names = |delimiter: &u8| {
                line.split(char::from(*delimiter)).filter(|cell| known.contains(&&*name(cell))).count()
            };
            let delimiter =
                [b'|', b'\t', b';', b','].into_iter().max_by_key(names).filter(|delimiter| names(delimiter) > 0)?;
            (!line.starts_with('#') && line.contains(char::from(delimiter))).then_some((at, delimiter))
        });
        let (above, delimiter) = header
            .ok_or_else(|| InputError(format!("{file}: no header row with a column named {}", known.join(" or "))))?;
        let body = &text[text.split_inclusive('\n').take(above).map(str::len).sum::<usize>()..];
        let mut reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .trim(Trim::All)
            .delimiter(delimiter)
            .from_reader(body.as_bytes());
        let mut rows = Vec::new();
        for record in reader.records() {
            let record = record.map_err(|error| InputError(format!("{file}: {error}")))?;
            // A record's position is that of the blank lines before it.
            let (line, byte) = record.position().map_or((1, 0), |at| (at.line(), at.byte() as usize));
            let blank = body.as_bytes()[byte..].iter().take_while(|byte| **byte == b'\n').count();
            if record.iter().any(|cell| !cell.is_empty()) && !record[0].starts_with('#') {
                rows.push((line + (above + blank) as u64, record));
            }
        }
        let mut rows = rows.into_iter();
        let (header_line, header) = rows.next().ok_or_else(|| InputError(format!("{file}: no header row")))?;
        let columns = header.iter().map(name).collect();
        let table = Self {
            file: file.into(),
            columns,
            header_line,
            rows: rows.collect(),
            has_decimal_commas: delimiter == b';',
        };
        table.check_shape().map(|()| table)
    }

    fn check_shape(&self) -> Result<(), InputError> {
        let named = || self.columns.iter().enumerate().filter(|(_, column)| !column.is_empty());
        if let Some((_, twice)) = named().take(1000).find(|(at, column)| self.columns[..*at].contains(column)) {
            return Err(self.error(format!("the column {twice} is there twice")));
        }
        match self.rows().find(|row| row.cells.iter().skip(self.columns.len()).any(|cell| !cell.is_empty())) {
            Some(Row { line, cells, .. }) => {
                let (file, columns) = (&self.file, self.columns.len());
                Err(InputError(format!("{file}, line {line}: {} cells under {columns} columns", cells.len())))
            }
            None if self.rows.is_empty() => Err(self.error("there are no rows under the header".into())),
            None => Ok(()),
        }
    }

    pub fn has(&self, column: &str) -> bool {
        self.columns.iter().any(|known| known == column)
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|(line, cells)| Row { table: self, line: *line, cells })
    }

    pub fn error(&self, problem: String) -> InputError {
        InputError(format!("{}, line {}: {problem}", self.file, self.header_line))
    }
}

impl Row<'_> {
    pub fn error(&self, column: &str, problem: impl std::fmt::Display) -> InputError {
        InputError(format!("{}, line {}, column {column}: {problem}", self.table.file, self.line))
    }

    /// `None` if the cell is empty or the column is not there.
    pub fn optional_text(&self, column: &str) -> Option<&str> {
        self.cells.get(self.table.columns.iter().position(|known| known == column)?).filter(|cell| !cell.is_empty())
    }

    pub fn text(&self, column: &str) -> Result<&str, InputError> {
        self.optional_text(column).ok_or_else(|| self.missing(column))
    }

    fn missing(&self, column: &str) -> InputError {
        if self.table.has(column) {
            self.error(column, "it is empty")
        } else {
            self.table.error(format!("there is no column {column}"))
        }
    }

    /// A number from `least` to `most`.
    pub fn optional_number(&self, column: &str, least: f64, most: f64) -> Result<Option<f64>, InputError> {
        let Some(text) = self.optional_text(column) else { return Ok(None) };
        let number = f64::from_str(&if self.table.has_decimal_commas { text.replace(',', ".") } else { text.into() });
        let shown = || printable(crate::model::keep_start(text, 40));
        let is_grouped =
            |(first, rest): (&str, &str)| (1..=3).contains(&first.len()) && first != "0" && rest.len() == 3;
        match number {
            Ok(_) if self.table.has_decimal_commas && text.split_once('.').is_some_and(is_grouped) => {
                Err(self
                    .error(column, format!("{} could mean thousands; leave the point out, or use a comma", shown())))
            }
            Ok(number) if (least..=most).contains(&number) => Ok(Some(number)),
            Ok(_) => Err(self.error(column, format!("{} is not from {least} to {most}", shown()))),
            Err(_) => Err(self.error(column, format!("{:?} is not a plain number", shown()))),
        }
    }

    pub fn number(&self, column: &str, least: f64, most: f64) -> Result<f64, InputError> {
        self.optional_number(column, least, most)?.ok_or_else(|| self.missing(column))
    }

    pub fn optional_count(&self, column: &str, least: u32, most: u32) -> Result<Option<u32>, InputError> {
        match self.optional_number(column, least.into(), most.into())? {
            Some(number) if number.fract() != 0.0 => Err(self.error(column, format!("{number} is not a whole number"))),
            number => Ok(number.map(|number| number as u32)),
        }
    }

    pub fn count(&self, column: &str, least: u32, most: u32) -> Result<u32, InputError> {
        self.optional_count(column, least, most)?.ok_or_else(|| self.missing(column))
    }
}
