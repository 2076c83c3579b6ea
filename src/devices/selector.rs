//! Evaluates the CEL expressions that select devices.
//!
//! A tenant writes them, and the library has no limit on their cost. So only those are run whose cost can be read off
//! their syntax: they build no long value, and loop only over lists that are written out.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    thread,
};

use kube_cel::cel::{
    Context, ExecutionError, IdedExpr, Value,
    common::ast::{CallExpr, ComprehensionExpr, Expr, ListExpr, LiteralValue},
    parser::Parser,
};
use regex::RegexBuilder;

use crate::model::{DeviceProperty, keep_start, printable};

const MOST_COST: usize = 2000;
const MOST_DEPTH: usize = 32;
/// The library compiles a pattern each time that it is used.
const PATTERN_COST: usize = 200;
const PATTERN_BYTES: usize = 256 << 10;
/// The parser recurses once for each operator of a chain, and the API server allows 10 KiB of them.
const PARSER_STACK: usize = 256 << 20;
const OPERATORS: [&str; 18] = [
    "_&&_",
    "_||_",
    "!_",
    "_==_",
    "_!=_",
    "_<_",
    "_<=_",
    "_>_",
    "_>=_",
    "_?_:_",
    "_[_]",
    "@in",
    "@not_strictly_false",
    "-_",
    "_-_",
    "_*_",
    "_/_",
    "_%_",
];
const FUNCTIONS: [&str; 18] = [
    "size",
    "contains",
    "startsWith",
    "endsWith",
    "matches",
    "lowerAscii",
    "upperAscii",
    "trim",
    "int",
    "quantity",
    "asInteger",
    "semver",
    "major",
    "minor",
    "patch",
    "isGreaterThan",
    "isLessThan",
    "compareTo",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SelectorError {
    /// The scheduler would fail on it too.
    Fails(String),
    Unmodelled(String),
}

pub struct Selector {
    text: Arc<str>,
    expression: IdedExpr,
    /// Each may be the domain of a property. To Kubernetes, one that a device lacks is an empty map.
    strings: Vec<String>,
    pub cost: usize,
}

/// All that a selector can see of a device.
#[derive(PartialEq, Eq, Hash)]
pub struct DeviceView<'a> {
    pub driver: &'a str,
    pub is_shareable: bool,
    pub properties: Vec<&'a (String, DeviceProperty)>,
}

impl Selector {
    pub fn compile(text: &Arc<str>) -> Result<Self, SelectorError> {
        let compile = || {
            let parser = Parser::new().max_recursion_depth(MOST_DEPTH as u16);
            let mut expression = parser.parse(text).map_err(|_| "cannot be parsed".to_owned())?;
            let mut strings = Vec::new();
            let cost = cost(&mut expression, 0, &mut strings)?;
            Ok(Self { text: text.clone(), expression, strings, cost })
        };
        let compiled = thread::scope(|scope| {
            thread::Builder::new().stack_size(PARSER_STACK).spawn_scoped(scope, compile).ok()?.join().ok()
        });
        compiled
            .unwrap_or(Err("cannot be parsed".to_owned()))
            .map_err(|why| SelectorError::Unmodelled(format!("a selector {why}")))
    }

    /// Devices mostly differ only in what it does not mention, such as their UUID.
    pub fn mentions(&self, property: &str) -> bool {
        self.text.contains(property.rsplit('/').next().unwrap_or(property))
    }

    pub fn selects(&self, device: &DeviceView, functions: &Context) -> Result<bool, SelectorError> {
        let evaluate = || {
            let mut scope = functions.new_inner_scope();
            scope.add_variable_from_value("device", self.value_of(device, functions)?);
            scope.resolve(&self.expression)
        };
        match catch_unwind(AssertUnwindSafe(evaluate)) {
            Ok(Ok(Value::Bool(is_selected))) => Ok(is_selected),
            Ok(Err(ExecutionError::NoSuchKey(key))) => {
                let (key, driver) = (printable(keep_start(&key, 100)), device.driver);
                Err(SelectorError::Fails(format!("a selector reads {key}, which a device of {driver} does not have")))
            }
            _ => Err(SelectorError::Unmodelled("Bellows cannot evaluate a selector".into())),
        }
    }

    fn value_of(&self, device: &DeviceView, functions: &Context) -> Result<Value, ExecutionError> {
        let parsed = |function: &str, text: &str| {
            let argument = node(Expr::Literal(LiteralValue::String(text.to_owned().into())));
            functions.resolve(&node(Expr::Call(CallExpr {
                func_name: function.into(),
                target: None,
                args: vec![argument],
            })))
        };
        let empty = || self.strings.iter().map(|domain| (domain.clone(), HashMap::<String, Value>::new())).collect();
        let (mut attributes, mut capacity): (HashMap<_, _>, HashMap<_, _>) = (empty(), empty());
        for (name, property) in &device.properties {
            let (domain, name) = name.split_once('/').unwrap_or((device.driver, name));
            let (map, value) = match property {
                DeviceProperty::Int(number) => (&mut attributes, Value::Int(*number)),
                DeviceProperty::Bool(holds) => (&mut attributes, Value::Bool(*holds)),
                DeviceProperty::Text(text) => (&mut attributes, text.as_str().into()),
                DeviceProperty::Version(text) => (&mut attributes, parsed("semver", text)?),
                DeviceProperty::Capacity(text) => (&mut capacity, parsed("quantity", text)?),
            };
            map.entry(domain.into()).or_default().insert(name.into(), value);
        }
        let fields: [(&str, Value); 4] = [
            ("driver", device.driver.into()),
            ("allowMultipleAllocations", Value::Bool(device.is_shareable)),
            ("attributes", attributes.into()),
            ("capacity", capacity.into()),
        ];
        Ok(HashMap::from(fields).into())
    }
}

fn node(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

/// The most steps that it can take. It also gathers its strings, and rewrites `cel.bind`.
fn cost(expression: &mut IdedExpr, depth: usize, strings: &mut Vec<String>) -> Result<usize, String> {
    if depth > MOST_DEPTH {
        return Err("is nested too deeply".into());
    }
    if let Some(bound) = as_binding(&mut expression.expr) {
        expression.expr = bound;
    }
    let mut of = |part: &mut IdedExpr| cost(part, depth + 1, strings);
    let parts = match &mut expression.expr {
        Expr::Literal(LiteralValue::String(text)) => {
            strings.push(text.inner().into());
            0
        }
        Expr::Literal(_) | Expr::Ident(_) => 0,
        Expr::Select(select) => of(&mut select.operand)?,
        Expr::List(list) if list.elements.iter().all(|each| matches!(each.expr, Expr::Literal(_))) => {
            list.elements.iter_mut().map(of).sum::<Result<_, _>>()?
        }
        Expr::Call(CallExpr { func_name, target, args }) => {
            if !OPERATORS.iter().chain(&FUNCTIONS).any(|known| known == func_name) {
                return Err(format!("uses {}", printable(keep_start(func_name.trim_matches('_'), 40))));
            }
            let own = if func_name == "matches" { pattern_cost(args.last())? } else { 0 };
            own + target.as_deref_mut().into_iter().chain(args).map(of).sum::<Result<usize, _>>()?
        }
        Expr::Comprehension(each) => {
            let Expr::List(ListExpr { elements, .. }) = &each.iter_range.expr else {
                return Err("loops over something other than a written list".into());
            };
            let looped = elements.len() * (of(&mut each.loop_cond)? + of(&mut each.loop_step)?);
            looped + of(&mut each.iter_range)? + of(&mut each.accu_init)? + of(&mut each.result)?
        }
        Expr::List(_) | Expr::Map(_) | Expr::Struct(_) | Expr::Unspecified => {
            return Err("builds a list or a map".into());
        }
    };
    Some(1 + parts).filter(|cost| *cost <= MOST_COST).ok_or("is too costly".into())
}

fn pattern_cost(pattern: Option<&IdedExpr>) -> Result<usize, String> {
    match pattern.map(|pattern| &pattern.expr) {
        Some(Expr::Literal(LiteralValue::String(text)))
            if RegexBuilder::new(text.inner()).size_limit(PATTERN_BYTES).build().is_ok() =>
        {
            Ok(PATTERN_COST)
        }
        _ => Err("has a pattern that is too large, or not written out".into()),
    }
}

/// The library lacks `cel.bind(name, value, body)`. A loop over nothing, with the name as its accumulator, does the same.
fn as_binding(expr: &mut Expr) -> Option<Expr> {
    let Expr::Call(CallExpr { func_name, target: Some(target), args }) = expr else { return None };
    let [IdedExpr { expr: Expr::Ident(name), .. }, value, body] = &mut args[..] else { return None };
    let nothing = || node(Expr::Literal(LiteralValue::Null));
    (func_name == "bind" && target.expr == Expr::Ident("cel".into())).then(|| {
        Expr::Comprehension(Box::new(ComprehensionExpr {
            iter_range: node(Expr::List(ListExpr::default())),
            accu_var: name.clone(),
            accu_init: std::mem::take(value),
            loop_cond: nothing(),
            loop_step: nothing(),
            result: std::mem::take(body),
            ..ComprehensionExpr::default()
        }))
    })
}
