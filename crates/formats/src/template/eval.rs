//! Runs a parsed template.
//!
//! Invariant: every step and every byte is charged to one budget, so no template runs for long.

use super::{
    Fault, Grants,
    functions::Function,
    parse::{BlockKind, Node, Operand, Pipeline, Term},
    value::Value,
};

/// In bytes handled. Room for the largest config to take in a dozen of the largest secrets.
const WORK_MAX: usize = 16 << 20;

/// What one step costs, which allows about a quarter of a million.
const STEP: usize = 64;

struct Run<'a> {
    grants: Option<&'a Grants>,
    /// Innermost last.
    variables: Vec<(&'a str, Value)>,
    output: Vec<u8>,
    work: usize,
}

/// `work` is what has been spent of the budget, which several templates may share.
pub(super) fn run(
    nodes: &[Node],
    root: Value,
    grants: Option<&Grants>,
    work: &mut usize,
) -> Result<Vec<u8>, Fault> {
    let mut run =
        Run { grants, variables: vec![("$", root.clone())], output: Vec::new(), work: *work };
    run.nodes(nodes, &root)?;
    *work = run.work;
    Ok(run.output)
}

impl<'a> Run<'a> {
    fn charge(&mut self, bytes: usize) -> Result<(), Fault> {
        self.work = self.work.saturating_add(STEP).saturating_add(bytes);
        if self.work > WORK_MAX { Err(Fault::new("it expands to too much")) } else { Ok(()) }
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.charge(bytes.len())?;
        self.output.extend(bytes);
        Ok(())
    }

    fn nodes(&mut self, nodes: &'a [Node], dot: &Value) -> Result<(), Fault> {
        let scope = self.variables.len();
        for node in nodes {
            match node {
                Node::Text(text) => self.write(text)?,
                Node::Action(pipeline) => {
                    let value = self.pipeline(pipeline, dot)?;
                    if pipeline.variables.is_empty() {
                        self.write(&value.printed())?;
                    }
                    self.bind(pipeline, &[value])?;
                }
                Node::Block { kind, head, body, otherwise } => {
                    self.block(*kind, head, body, otherwise, dot)?;
                }
            }
        }
        self.variables.truncate(scope);
        Ok(())
    }

    fn block(
        &mut self,
        kind: BlockKind,
        head: &'a Pipeline,
        body: &'a [Node],
        otherwise: &'a [Node],
        dot: &Value,
    ) -> Result<(), Fault> {
        let scope = self.variables.len();
        let value = self.pipeline(head, dot)?;
        if kind == BlockKind::Range && value.is_true() {
            let Value::Map(entries) = &value else {
                return Err(Fault::new("`range` needs a map, like .Service.Labels").at(head.offset));
            };
            for (key, value) in entries.iter() {
                self.bind(head, &[key.as_str().into(), value.clone()])?;
                self.nodes(body, value)?;
                self.variables.truncate(scope);
            }
            return Ok(());
        }
        self.bind(head, &[value.clone(), value.clone()])?;
        let inner = if kind == BlockKind::With && value.is_true() { &value } else { dot };
        self.nodes(if value.is_true() { body } else { otherwise }, inner)?;
        self.variables.truncate(scope);
        Ok(())
    }

    /// Gives the last of `values` to the pipeline's variables.
    fn bind(&mut self, pipeline: &'a Pipeline, values: &[Value]) -> Result<(), Fault> {
        for (name, value) in pipeline.variables.iter().rev().zip(values.iter().rev()) {
            if pipeline.declares {
                self.variables.push((name, value.clone()));
            } else {
                *self.variable(name).map_err(|fault| fault.at(pipeline.offset))? = value.clone();
            }
        }
        Ok(())
    }

    fn variable(&mut self, name: &str) -> Result<&mut Value, Fault> {
        self.charge(self.variables.len())?;
        let found = self.variables.iter_mut().rev().find(|(known, _)| *known == name);
        found.map(|(_, value)| value).ok_or_else(|| Fault::about("no such variable", name))
    }

    fn pipeline(&mut self, pipeline: &Pipeline, dot: &Value) -> Result<Value, Fault> {
        let mut piped = None;
        for command in &pipeline.commands {
            let value = self.command(command, piped, dot);
            piped = Some(value.map_err(|fault| fault.at(pipeline.offset))?);
        }
        piped.ok_or(Fault::new("a value is missing"))
    }

    fn command(
        &mut self,
        command: &[Operand],
        piped: Option<Value>,
        dot: &Value,
    ) -> Result<Value, Fault> {
        let (function, operands) = match command {
            [Operand { term: Term::Function(function), fields }, rest @ ..]
                if fields.is_empty() =>
            {
                (*function, rest)
            }
            [operand] if piped.is_none() => return self.operand(operand, dot),
            _ => return Err(Fault::new("only a function takes arguments")),
        };
        let mut arguments = Vec::new();
        for operand in operands {
            let value = self.operand(operand, dot)?;
            if function.stops_at() == Some(value.is_true()) {
                return Ok(value);
            }
            arguments.push(value);
        }
        arguments.extend(piped);
        self.call(function, &arguments)
    }

    fn call(&mut self, function: Function, arguments: &[Value]) -> Result<Value, Fault> {
        self.charge(function.cost(arguments))?;
        let value = function.call(arguments, self.grants)?;
        self.charge(value.size())?;
        Ok(value)
    }

    fn operand(&mut self, operand: &Operand, dot: &Value) -> Result<Value, Fault> {
        self.charge(0)?;
        let value = match &operand.term {
            Term::Dot => dot.clone(),
            Term::Variable(name) => self.variable(name)?.clone(),
            Term::Literal(value) => value.clone(),
            Term::Function(function) => self.call(*function, &[])?,
            Term::Group(pipeline) => self.pipeline(pipeline, dot)?,
        };
        operand.fields.iter().try_fold(value, |value, name| value.field(name))
    }
}
