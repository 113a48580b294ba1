"""Follows a value through a program's source, to the expressions at which it is used."""

import ast
from collections import defaultdict
from collections.abc import Iterator

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_SCOPES = (ast.Module, ast.Lambda, *_FUNCTIONS)


class Flow:
    """Follows names, the program's own functions, `gather` and list comprehensions, but no other container."""

    def __init__(self, module: ast.Module) -> None:
        self.parents = {child: node for node in ast.walk(module) for child in ast.iter_child_nodes(node)}
        self._functions = {node.name: node for node in self.parents if isinstance(node, _FUNCTIONS)}
        self._reads: defaultdict[str, list[ast.Name]] = defaultdict(list)
        self._bindings: defaultdict[str, list[ast.Name | ast.arg]] = defaultdict(list)
        for node in self.parents:
            if isinstance(node, ast.Name):
                (self._reads if isinstance(node.ctx, ast.Load) else self._bindings)[node.id].append(node)
            elif isinstance(node, ast.arg):
                self._bindings[node.arg].append(node)

    def places_of(self, start: ast.AST) -> list[ast.AST]:
        """Return where the value of an expression, or of a name that is being bound, is used or lost from sight."""
        return list(self._places(start, set()))

    def assigned_to(self, name: str) -> list[ast.expr]:
        """Return the expressions that are assigned to a name anywhere."""
        statements = (self.parents[binding] for binding in self._bindings[name])
        return [it.value for it in statements if isinstance(it, ast.Assign | ast.AnnAssign) and it.value]

    def member_of(self, node: ast.AST) -> ast.AST | None:
        """Return what stands for a member of a value: the variable of a loop over it, or a subscript of it."""
        parent = self.parents[node]
        match parent:
            case ast.For(target=target, iter=looped) | ast.comprehension(target=target, iter=looped) if node is looped:
                return target
            case ast.Subscript(value=value, slice=index) if node is value and not isinstance(index, ast.Slice):
                return parent
            case ast.Call(ast.Name("sorted" | "reversed" | "list" | "tuple"), [first]) if node is first:
                return self.member_of(parent)
            case ast.Call(ast.Name("zip" | "enumerate" as name), arguments) if node in arguments:
                pair, position = self.member_of(parent), arguments.index(node) + (name == "enumerate")
                return pair.elts[position] if isinstance(pair, ast.Tuple) and position < len(pair.elts) else None
        return None

    def _places(self, node: ast.AST, seen: set[ast.AST]) -> Iterator[ast.AST]:
        if node in seen:
            return
        seen.add(node)
        if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
            name = node.arg if isinstance(node, ast.arg) else node.id
            onward: list[ast.AST] = [read for read in self._reads[name] if self._reaches(node, read)]
        else:
            onward, is_used_here = self._step_from(node, seen)
            if is_used_here:
                yield node
        for following in onward:
            yield from self._places(following, seen)

    def _step_from(self, node: ast.AST, seen: set[ast.AST]) -> tuple[list[ast.AST], bool]:
        """Return what else has the value of an expression, and whether the value is also used where it stands."""
        parent = self.parents[node]
        match parent:
            case ast.Await():
                return [parent], False
            case ast.IfExp(test=test) if node is not test:
                return [parent], False
            case ast.Assign([ast.Name() as target]) | ast.AnnAssign(ast.Name() as target):
                return [target], False
            case ast.NamedExpr(target):
                return [target, parent], False
            case ast.AugAssign(ast.Name() as target, ast.Add()):
                return [target], True
            case ast.BoolOp() | ast.BinOp(op=ast.Add()) | ast.Subscript(slice=ast.Slice()):  # these keep its type
                return [parent], True
            case ast.Return() if isinstance(function := self._scope_of(node), _FUNCTIONS):
                calls = [self.parents[read] for read in self._reads[function.name]]
                return [call for call in calls if name_called_by(call) == function.name], False
            case ast.ListComp() | ast.GeneratorExp():
                return self._members_of(parent, seen)
        receiver = self._receiver_of(node)
        return ([receiver], False) if receiver else ([], True)

    def _members_of(self, container: ast.AST, seen: set[ast.AST]) -> tuple[list[ast.AST], bool]:
        """Return what stands for a container's members, and whether some are lost from sight."""
        members: list[ast.AST] = []
        is_lost = False
        for place in self._places(container, set(seen)):
            parent = self.parents[place]
            if isinstance(parent, ast.Starred) and name_called_by(self.parents[parent]) == "gather":
                gathered, is_lost_later = self._members_of(self.parents[parent], seen)
                members, is_lost = members + gathered, is_lost or is_lost_later
            elif member := self.member_of(place):
                members.append(member)
            else:
                is_lost = True
        return members, is_lost

    def _receiver_of(self, argument: ast.AST) -> ast.AST | None:
        """Return the parameter of the program's own function that gets an argument, or its name after `gather`."""
        parent = self.parents[argument]
        call = self.parents[parent] if isinstance(parent, ast.keyword) else parent
        if not isinstance(call, ast.Call) or any(isinstance(given, ast.Starred) for given in call.args):
            return None
        receivers: list[ast.expr] | list[ast.arg] = []
        if isinstance(call.func, ast.Name) and (function := self._functions.get(call.func.id)):
            receivers = [*function.args.posonlyargs, *function.args.args]
            if isinstance(parent, ast.keyword):
                return next((it for it in [*receivers, *function.args.kwonlyargs] if it.arg == parent.arg), None)
        elif name_called_by(call) == "gather":
            match self.parents.get(self.parents[call]):
                case ast.Assign([ast.Tuple(targets)]) if all(isinstance(it, ast.Name) for it in targets):
                    receivers = targets
        return next((it for it, given in zip(receivers, call.args, strict=False) if given is argument), None)

    def _reaches(self, binding: ast.Name | ast.arg, read: ast.Name) -> bool:
        """Return whether a read may find what was bound there, which it cannot if another binding must come between."""
        scope, around = self._scope_of(binding), list(self._around(read))
        rivals = [other for other in self._bindings[read.id] if self._scope_of(other) is self._scope_of(read)]
        sure = [other for other in rivals if self._surely_precedes(other, read, around)]
        own_variables = [other for other in sure if isinstance(self._binder_of(other), ast.comprehension)]
        if own_variables or isinstance(self._binder_of(binding), ast.comprehension):
            return binding in own_variables
        if self._scope_of(read) is not scope:
            return scope in around and not rivals
        last = max(sure, key=_end_of, default=None)
        if last is binding or (last and _end_of(last) > _end_of(binding)):
            return last is binding
        binder = self._binder_of(binding)
        if _end_of(binder.iter if isinstance(binder, ast.For) else binder) < _end_of(read):
            return True
        loops = {node for node in around if isinstance(node, ast.For | ast.While)} & set(self._around(binding))
        return bool(loops - set(self._around(last) if last else ()))  # on the loop's next turn

    def _surely_precedes(self, binding: ast.AST, read: ast.Name, around: list[ast.AST]) -> bool:
        binder = self._binder_of(binding)
        if isinstance(binder, ast.For | ast.comprehension):
            loop = binder if isinstance(binder, ast.For) else self.parents[binder]
            return loop in around and binder.iter not in [read, *around]
        if not isinstance(binder, ast.Assign | ast.AnnAssign) or _end_of(read) <= _end_of(binder):
            return False
        blocks = (value for _, value in ast.iter_fields(self.parents[binder]) if isinstance(value, list))
        return any(binder in block and not set(around).isdisjoint(block) for block in blocks)

    def _binder_of(self, binding: ast.AST) -> ast.AST:
        binders = (node for node in self._around(binding) if not isinstance(node, ast.Tuple | ast.List | ast.Starred))
        return binding if isinstance(binding, ast.arg) else next(binders)

    def _around(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            node = self.parents[node]
            yield node

    def _scope_of(self, node: ast.AST) -> ast.AST:
        return next(outer for outer in self._around(node) if isinstance(outer, _SCOPES))


def name_called_by(node: ast.AST) -> str:
    """Return the name of the function or method that a call calls, or "" for any other node."""
    function = node.func if isinstance(node, ast.Call) else None
    return function.attr if isinstance(function, ast.Attribute) else getattr(function, "id", "")


def _end_of(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)
