"""Seeded mutations of the kernels in fuzz_corpus.py. A mutant is valid Python, and may be anything as a kernel."""

import ast
import copy
import random
from pathlib import Path

CORPUS = Path(__file__).with_name("fuzz_corpus.py").read_text()

ATOMS = """
    0; 1; -1; 2; 33; 0.0; 1.5; -0.5; 1e40; math.inf; math.nan; 2147483647; -2147483648; 4294967296; 10**30; 1j; True
    None; ...; 'text'; b'x'; (); []; {}; [[]]; n; real; a; line; grid; total; octets; points; frames; balls; cells
    lists; blocks; masked; ti.root; table; settings; gravity; weights; vec2; mat2; Ball; Ball(); blend; factorial; ti
    ti.i; ti.f32; ti.u1; ti.u8; ti.i64; int; float; range(2); ti.ndrange(2, n); missing; points[0]; frames[0]; balls[0]
    lists[0]; total[None]; a.shape; n > 1; ti.u8(n); ti.u64(n); ti.f16(real); ti.f64(real); vec2(real); mat2(real)
    ti.Vector([n, n]); ti.Vector([n]) > 0; ti.Vector([]); ti.Struct(x=n); lambda: 0; {1}; np.eye(2); ti.template()
    far; far[0]; buckets; pack; tally; {'gain': n}
"""
WRAPPERS = """
    -_; ~_; not _; [_]; (_, _); [_, n]; _[0]; _[n]; _[-1]; _[:1]; _[::-1]; _[None]; _[0, 1]; _[_]; line[_]; grid[_]
    _(); _(n); _ @ _; _ ** _; _ and n; _ if n else real; n if _ else 0; f'{_}'; f'{_:.1f}'; f'{n:{_}}'; '%d' % _; [*_]
    [_ for k9 in range(2)]; [k9 for k9 in _]; {0: _}; (w9 := _); ti.static(_); ti.Vector([_, _]); ti.Vector(_)
    ti.Matrix([_, _]); ti.Struct(x=_); ti.cast(_, ti.u1); ti.cast(n, _); _ in table; _ is None; _ < _ < 2
"""
FUNCTIONS = """
    abs all any bool enumerate float int len max min pow print range reversed round sum zip divmod tuple list
    math.sqrt np.sin vec2 mat2 Ball blend bump first_divisor factorial halve line.fill points.fill lists.append
    ti.Vector ti.Matrix ti.Matrix.rows ti.Matrix.cols ti.Matrix.diag ti.Matrix.zero ti.Vector.unit ti.Struct ti.abs
    ti.activate ti.append ti.assume_in_range ti.atan2 ti.atomic_add ti.atomic_and ti.atomic_min ti.atomic_mul
    ti.bit_cast ti.bit_shr ti.block_local ti.cast ti.ceil ti.deactivate ti.exp ti.f16 ti.f64 ti.field ti.frexp
    ti.get_addr ti.global_thread_idx ti.grouped ti.i8 ti.is_active ti.length ti.log ti.loop_config ti.max ti.ndrange
    ti.no_activate ti.one ti.pow ti.random ti.randn ti.raw_div ti.raw_mod ti.rescale_index ti.round ti.select ti.sin
    ti.static ti.static_assert ti.stop_grad ti.u1 ti.u32 ti.zero ti.solve ti.sym_eig ti.math.clamp ti.math.mix
    ti.math.popcnt ti.math.length ti.math.isnan wrap tally.count
""".split()
ATTRIBUTES = """
    x w xy xx zyx n m shape dtype grad snode centre hits grow sum min any norm dot cross cast fill trace inverse
    determinant transpose normalized outer_product get_shape to_list to_numpy append length deactivate parent
""".split()
STATEMENTS = """
    break; continue; return; return n; return n, real; pass; n += 1; z9 = _; z9: ti.i32 = _; z9: _ = 1; z9, y9 = _
    z9, *y9 = _; _; assert _; assert n, _; print(_); line[0] = _; points[0] = _; balls[0] = _; frames[0] *= _
    ti.loop_config(serialize=True); ti.loop_config(block_dim=_); ti.no_activate(blocks); ti.deactivate(blocks, [0, 0])
"""
HEADERS = """
    if n:; if _:; if ti.static(_):; while n > 0:; for k9 in range(2):; for k9 in range(_):; for k9 in _:
    for k9 in line:; for k9, j9 in cells:; for k9 in ti.grouped(_):; for k9 in ti.static(range(2)):
    for k9 in ti.static(_):; for k9, j9 in ti.ndrange(2, _):
"""
ANNOTATIONS = "ti.i32; ti.f64; ti.u1; ti.u8; float; vec2; mat2; Ball; array; ti.template(); (int, vec2); str; None"
OPERATORS = [kind() for kind in ast.operator.__subclasses__()]
COMPARISONS = [kind() for kind in ast.cmpop.__subclasses__()]


def _expression(text):
    return ast.parse(text, mode="eval").body


def _slots(function, kind):
    """Where the nodes of one kind sit in a function's body, as (list or node, index or attribute name)."""
    found = [(function.body, k) for k, node in enumerate(function.body) if isinstance(node, kind)]
    for parent in (node for statement in function.body for node in ast.walk(statement)):
        for name, value in ast.iter_fields(parent):
            if isinstance(value, list):
                found += [(value, k) for k, node in enumerate(value) if isinstance(node, kind)]
            elif isinstance(value, kind):
                found.append((vars(parent), name))
    return found


class Mutator:
    def __init__(self, seed, function):
        self.random, self.function = random.Random(seed), function

    def pick(self, choices):
        return self.random.choice([text.strip() for row in choices.strip().splitlines() for text in row.split(";")])

    def slot(self, kind):
        return self.random.choice(_slots(self.function, kind) or [([None], 0)])

    def value(self):
        """Something from elsewhere in the function, or from the list of oddities."""
        holder, key = self.slot(ast.expr)
        return (
            copy.deepcopy(holder[key]) if holder[key] and self.random.random() < 0.5 else _expression(self.pick(ATOMS))
        )

    def fill(self, template, value):
        """The template, with the value in place of each `_`."""

        class Fill(ast.NodeTransformer):
            def visit_Name(self, node):
                return copy.deepcopy(value) if node.id == "_" else node

        return Fill().visit(template)

    def replace_expression(self):
        holder, key = self.slot(ast.expr)
        holder[key] = self.value()

    def wrap_expression(self):
        holder, key = self.slot(ast.expr)
        text = self.pick(WRAPPERS + f"{self.random.choice(FUNCTIONS)}(_)\n" * 12)
        holder[key] = self.fill(_expression(text), holder[key] or self.value())

    def change_operator(self):
        for kind, choices in self.random.sample([(ast.operator, OPERATORS), (ast.cmpop, COMPARISONS)], 1):
            holder, key = self.slot(kind)
            holder[key] = self.random.choice(choices)

    def change_attribute(self):
        holder, key = self.slot(ast.expr)
        owner = holder[key].value if isinstance(holder[key], ast.Attribute) else holder[key] or self.value()
        holder[key] = ast.Attribute(owner, self.random.choice(ATTRIBUTES))
        if self.random.random() < 0.4:
            holder[key] = ast.Call(holder[key], [self.value() for _ in range(self.random.randrange(2))], [])

    def change_call(self):
        holder, key = self.slot(ast.Call)
        call = holder[key] or ast.Call(None, [], [])
        match self.random.choice(["function", "function", "fewer", "more", "keyword"]):
            case "function":
                call.func = _expression(self.random.choice(FUNCTIONS))
            case "fewer":
                call.args = call.args[1:]
            case "more":
                call.args.append(self.value())
            case "keyword":
                call.keywords.append(ast.keyword(self.random.choice(["dtype", "dt", "end", "t", "hits"]), self.value()))

    def change_statement(self):
        body, k = self.slot(ast.stmt)
        match self.random.choice(["delete", "copy", "insert", "insert", "nest", "nest"]):
            case "delete":
                body[k] = ast.Pass()
            case "copy":
                other, place = self.slot(ast.stmt)
                other.insert(place, copy.deepcopy(body[k]))
            case "insert":
                body.insert(k, self.fill(ast.parse(self.pick(STATEMENTS)).body[0], self.value()))
            case "nest":
                block = self.fill(ast.parse(self.pick(HEADERS) + " pass").body[0], self.value())
                block.body, body[k] = [body[k]], block

    def change_annotation(self):
        annotation = _expression(self.pick(ANNOTATIONS))
        if self.random.random() < 0.5:
            self.function.returns = annotation
        else:
            self.random.choice(self.function.args.args).annotation = annotation

    def mutate(self):
        kinds = [self.replace_expression, self.wrap_expression, self.change_statement] * 3
        kinds += [self.change_call, self.change_operator] * 2 + [self.change_attribute, self.change_annotation]
        self.random.choice(kinds)()


def _parts():
    """The source of each statement of the corpus: the kernels, and the others by name or by line."""
    kernels, others = [], {}
    for node in ast.parse(CORPUS).body:
        if isinstance(node, ast.FunctionDef) and ast.unparse(node.decorator_list[0]) == "ti.kernel":
            node.name = "run"
            kernels.append(ast.unparse(node))
        else:
            others[node.name if isinstance(node, ast.FunctionDef) else node.lineno] = ast.unparse(node)
    return kernels, others


KERNELS, OTHERS = _parts()


def mutant(seed):
    """The source of a module whose only kernel is `run`, and the source of the function that was changed."""
    choices = random.Random(seed)
    while True:
        parts = OTHERS | {"run": choices.choice(KERNELS)}
        named = {node.id for node in ast.walk(ast.parse(parts["run"])) if isinstance(node, ast.Name)}
        name = choices.choice(["run", "run", *(key for key in OTHERS if key in named)])
        target = ast.parse(parts[name]).body[0]
        for _ in range(choices.choice([1, 1, 1, 2, 3])):
            Mutator(choices.random(), target).mutate()
        try:
            parts[name] = ast.unparse(ast.fix_missing_locations(target))
            compile(parts[name], "mutant", "exec")
        except (SyntaxError, ValueError):
            continue
        return "\n".join(parts.values()) + "\n", parts[name]


class _Bounded(ast.NodeTransformer):
    def visit_While(self, node):
        self.generic_visit(node)
        node.body.insert(0, ast.parse("if ti.atomic_add(fuel[None], 1) > 2000: break").body[0])
        return node

    def visit_For(self, node):
        self.generic_visit(node)
        if not ast.unparse(node.iter).startswith("ti.static"):
            for call in [call for call in ast.walk(node.iter) if isinstance(call, ast.Call)]:
                if ast.unparse(call.func) in ("range", "ti.ndrange"):
                    call.args = [self.clamped(argument) for argument in call.args]
        return node

    def clamped(self, bound):
        if isinstance(bound, ast.Tuple | ast.List):
            return ast.Tuple([self.clamped(element) for element in bound.elts])
        return _expression(f"ti.max(ti.min(({ast.unparse(bound)}), 40), 0)")


def bounded(source):
    """The same module with a limit on the trips of each loop, so that it can be run."""
    return ast.unparse(_Bounded().visit(ast.parse(source))) + "\nfuel = ti.field(ti.i32, ())\n"
