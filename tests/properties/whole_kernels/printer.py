"""Prints a program as a script that leaves what it computed in `results`."""

import math

from .tree import FLOATS, arrays_in, numpy_name, walk

HEADER = "import numpy as np\n\nimport lanewise as ti\n\n"
_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "and": "&", "or": "|", "xor": "^"}
_FORMS = {
    "neg": "(-{0})",
    "~": "(~{0})",
    "not": "(not {0})",
    "abs": "abs({0})",
    "floor": "ti.floor({0})",
    "min": "min({0}, {1})",
    "max": "ti.max({0}, {1})",
    "either": "({1} if {0} else {2})",
    "select": "ti.select({0}, {1}, {2})",
    "between": "({0} <= {1} < {2})",
    "rounded /": "ti.round({0} / {1})",
    "remainder fits": "(0 <= {0} % {1} < {1})",
}


def _indented(lines):
    return [f"    {line}" for line in lines or ["pass"]]


def _root(name):
    return name.partition(".")[0]


class _Printer:
    def __init__(self, program):
        self.program = program
        self.arrays = {array.name: array for array in program.arrays}
        self.functions = {}

    # Expressions

    def is_literal(self, node):
        if node.kind == "extent":
            return self.arrays[node.attr[0]].kind == "field"
        return node.kind == "const" and node.dtype in ("i32", "f32")

    def operands(self, node):
        texts = [self.value(arg) for arg in node.args]
        if all(map(self.is_literal, node.args)):  # Python would work it out, and not wrap
            texts[0] = f"ti.{node.args[0].dtype}({texts[0]})"
        return texts

    def value(self, node):
        match node.kind:
            case "const" if node.dtype == "bool":
                return "(p == p)" if node.attr else "(p != p)"
            case "const":
                return repr(node.attr) if self.is_literal(node) else f"ti.{node.dtype}({node.attr})"
            case "name":
                return node.attr
            case "component":
                return f"{node.attr}[{self.value(node.args[0])}]"
            case "cell" | "list":
                return self.cell(node)
            case "extent":
                return "{}.shape[{}]".format(*node.attr)
            case "cast":
                return f"ti.cast({self.operands(node)[0]}, ti.{node.dtype})"
            case "fetch":
                return f"ti.atomic_{node.attr}({self.value(node.args[0])}, {self.value(node.args[1])})"
            case "length":
                return f"{self.value(node.args[0])}.length()"
            case "peek":
                cell, other = node.args
                inside = f"0 <= {self.value(cell.args[0])} < {cell.attr}.shape[0]"
                return f"ti.select({inside}, {self.value(cell)}, {self.value(other)})"
            case "call":
                return self.call(node)
        operands = self.operands(node)
        return _FORMS[node.kind].format(*operands) if node.kind in _FORMS else f"({f' {node.kind} '.join(operands)})"

    def cell(self, node):
        array, indices = self.arrays[node.attr], [self.value(index) for index in node.args]
        component = f"[{indices.pop()}]" if array.is_vector else ""
        return array.name + ("" if array.kind == "variable" else f"[{', '.join(indices) or None}]") + component

    def call(self, node):
        """What the body takes from around it becomes parameters: values as copies, and memory as references."""
        own, used = set(), []
        for inner in node.walk():
            if inner.kind in ("declare", "while"):
                own.add(inner.attr)
            elif inner.kind == "for":
                own.update(inner.attr.names)
            elif inner.kind in ("name", "component"):
                used.append(inner.attr)
        values = sorted({*used, "p"} - own)
        references = sorted({_root(name) for name in arrays_in([node]) if self.arrays[name].kind != "field"})
        parameters = ", ".join([*values, *(f"{name}: ti.template()" for name in references)])
        body = [*self.block(node.blocks[0]), f"return {self.value(node.args[0])}"]
        self.functions[node.attr] = ["@ti.func", f"def {node.attr}({parameters}) -> ti.{node.dtype}:", *_indented(body)]
        return f"{node.attr}({', '.join(values + references)})"

    # Statements

    def block(self, nodes):
        return [line for node in nodes for line in self.statement(node)]

    def statement(self, node):
        args = [self.value(arg) for arg in node.args]
        blocks = [_indented(self.block(block)) for block in node.blocks]
        match node.kind:
            case "declare":
                return [f"{node.attr} = " + (args[0] if len(args) == 1 else f"ti.Vector([{', '.join(args)}])")]
            case "store" if node.attr == "unless set":
                return ["if {} != {}:".format(*args), "    {} = {}".format(*args)]
            case "store":
                return ["{} = {}".format(*args)]
            case "swap":
                return ["{0}, {1} = {1}, {0}".format(*args)]
            case "update":
                return self.update(*node.attr, *args)
            case "ticket":
                return self.ticket(node, args)
            case "append":
                return ["{}.append({})".format(*args)]
            case "if":
                header, otherwise = [f"if {args[0]}:", *blocks[0]], node.blocks[1]
                if len(otherwise) == 1 and otherwise[0].kind == "if":
                    first, *rest = self.block(otherwise)
                    return [*header, f"el{first}", *rest]
                return [*header, "else:", *blocks[1]] if otherwise else header
            case "while":
                trips = node.attr
                header = f"while {trips} < {args[0]} or ({trips} < 4 and {args[1]}):"
                return [f"{trips} = 0", header, f"    {trips} += 1", *blocks[0]]
            case "for":
                return [*self.loop(node.attr, args), *blocks[0]]
        return [" ".join([node.kind, *args])]

    def update(self, operator, spelling, place, value):
        symbol, atomic = _SYMBOLS.get(operator), f"ti.atomic_{operator}({place}, {value})"
        match spelling:
            case "operator" if symbol:
                return [f"{place} {symbol}= {value}"]
            case "assignment" | "commuted":
                a, b = (value, place) if spelling == "commuted" and operator != "sub" else (place, value)
                return [f"{place} = {a} {symbol} {b}" if symbol else f"{place} = {operator}({a}, {b})"]
            case "if" | "checked":
                action = f"{place} = {value}" if spelling == "if" else atomic
                return [f"if {value} {'<' if operator == 'min' else '>'} {place}:", f"    {action}"]
        return [atomic]

    def ticket(self, node, args):
        """Uses of an old value whose result does not depend on who draws which."""
        one = f"ti.{node.args[0].dtype}(1)"
        match node.attr:
            case "slot":
                return [f"{node.args[1].attr}[ti.atomic_add({args[0]}, {one})] = {args[2]}"]
            case "sum":
                return [f"{args[1]} += ti.atomic_add({args[0]}, {one})"]
        return [f"if ti.atomic_or({args[0]}, {one}) == 0:", f"    {args[1]} += {one}"]

    def loop(self, loop, bounds):
        lines = [f"ti.loop_config({loop.config})"] if loop.config else []
        if loop.over:
            source = loop.over
        elif len(loop.names) == 1 and not loop.is_grouped:
            source = f"range({', '.join(bounds if loop.step == 1 else [*bounds, str(loop.step)])})"
        else:
            source = f"ti.ndrange({', '.join(map('({}, {})'.format, bounds[::2], bounds[1::2]))})"
        if not loop.is_grouped:
            return [*lines, f"for {', '.join(loop.names)} in {source}:"]
        vector = loop.names[0].upper()
        unpacked = [f"    {name} = {vector}[{axis}]" for axis, name in enumerate(loop.names)]
        return [*lines, f"for {vector} in ti.grouped({source}):", *unpacked]

    # Memory

    def contents(self, array):
        dtype = f"np.{numpy_name(array.dtype)}"
        if array.fill is None:
            return f"np.zeros({array.shape}, {dtype})"
        draw = "np.random.default_rng({}).integers({}, {}".format(*array.fill) + f", {array.shape}"
        if array.dtype in FLOATS:
            return f"np.asarray({draw}, np.int16, endpoint=True) / 4, {dtype})"
        return f"np.asarray({draw}, {dtype}, endpoint=True))"

    def nodes(self):
        lines = {}
        for array in self.program.arrays:
            for parent, (name, kind, sizes) in zip(["ti.root", *(level.name for level in array.path)], array.path):
                axes = [axis for axis, size in enumerate(sizes) if size > 1]
                extra = f", capacity={math.prod(sizes)}" if kind == "hash" else ""
                extents = f"{sizes[-1]}, chunk_size=4" if kind == "dynamic" else tuple(sizes[axis] for axis in axes)
                lines[name] = f"{name} = {parent}.{kind}(ti.{''.join('ijk'[axis] for axis in axes)}, {extents}{extra})"
        return list(lines.values())

    def allocation(self, array):
        name, shape = array.name, array.shape[: -1 if array.is_vector else None]
        maker = f"ti.Vector.{array.kind}({array.shape[-1]}, " if array.is_vector else f"ti.{array.kind}("
        if array.kind == "numpy":
            return [f"{name} = {self.contents(array)}"]
        if array.path:
            return [f"{name} = ti.field(ti.{array.dtype})", f"{array.path[-1].name}.place({name})"]
        offset = f", offset={(array.offset,) * len(shape)}" if array.offset else ""
        return [f"{name} = {maker}ti.{array.dtype}, {shape}{offset}{array.layout and ', '}{array.layout})"]

    def view(self, array):
        base = f"np.asarray({array.base})" if self.arrays[array.base].kind == "field" else array.base
        slices = ", ".join(":".join("" if part is None else str(part) for part in one) for one in array.slices)
        return f"{array.name} = {base}{slices and f'[{slices}]'}{'.T' * array.is_transposed}"

    def variables(self, variables):
        """The declarations of the struct types, and those of the variables."""
        types, values = {}, {}
        for array in variables:
            numbers = [f"ti.{array.dtype}({number})" for number in array.contents().ravel().tolist()]
            value = f"ti.Vector([{', '.join(numbers)}])" if array.is_vector else numbers[0]
            name, _, member = array.name.partition(".")
            values.setdefault(name, []).append(f"{member}={value}" if member else value)
            if member:
                kind = f"ti.types.vector({len(numbers)}, ti.{array.dtype})" if array.is_vector else f"ti.{array.dtype}"
                types.setdefault(name, []).append(f"{member}={kind}")
        return (
            [f"{name.upper()} = ti.types.struct({', '.join(members)})" for name, members in types.items()],
            [
                f"{name} = {name.upper()}({', '.join(parts)})" if name in types else f"{name} = {parts[0]}"
                for name, parts in values.items()
            ],
        )

    def script(self):
        program, used = self.program, set(arrays_in(self.program.body))
        variables = [array for array in program.arrays if array.kind == "variable"]
        owners = [array for array in program.arrays if array.kind not in ("variable", "view")]
        arguments = [a.name for a in program.arrays if a.kind not in ("variable", "field") and a.name in used]
        types, declarations = self.variables(variables)
        body, returns = [*declarations, *self.block(program.body)], ""
        if variables:
            kinds = [f"ti.types.vector({a.shape[0]}, ti.{a.dtype})" if a.shape else f"ti.{a.dtype}" for a in variables]
            returns = f" -> ({', '.join(kinds)})" if kinds[1:] else f" -> {kinds[0]}"
            body.append(f"return {', '.join(array.name for array in variables)}")

        lines = [*self.nodes(), *(line for array in owners for line in self.allocation(array))]
        lines += [f"{a.name}.from_numpy({self.contents(a)})" for a in owners if a.fill and a.kind != "numpy"]
        lines += [*(self.view(array) for array in program.arrays if array.kind == "view"), *types]
        for function in self.functions.values():
            lines += ["", "", *function]
        parameters = [f"{name}: ti.{dtype}" for name, dtype, _ in program.parameters]
        parameters += [f"{name}: ti.types.ndarray()" for name in arguments]
        lines += ["", "", "@ti.kernel", f"def run({', '.join(parameters)}){returns}:", *_indented(body), "", ""]
        lines.append("results = {}")
        targets = ", ".join(f'results["{array.name}"]' for array in variables)
        for call in range(program.calls):
            values = [*(str(parameter.values[call]) for parameter in program.parameters), *arguments]
            lines.append(f"{targets}{targets and ' = '}run({', '.join(values)})")
        lines.append("ti.sync()")
        for array in filter(lambda array: array.compared, owners):
            lines.append(f'results["{array.name}"] = {array.name}{".to_numpy()" * (array.kind != "numpy")}')
        return "\n".join(lines) + "\n"


def script(program):
    """All that follows HEADER and `ti.init`."""
    return _Printer(program).script()


def size(program):
    return sum(1 for _ in walk(program.body))
